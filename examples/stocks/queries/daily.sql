SELECT TD_DATE_TRUNC('day', time), avg(open) AS open, avg(close) AS close
FROM market.nasdaq
WHERE TD_TIME_RANGE(time, '2013-01-01', '2015-01-01')
GROUP BY 1
ORDER BY 1
