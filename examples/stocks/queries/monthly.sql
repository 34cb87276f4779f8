SELECT TD_DATE_TRUNC('month', time), avg(open) AS open, avg(close) AS close, count(1) AS days
FROM daily_open
WHERE TD_TIME_RANGE(time, '2013-01-01', '2015-01-01')
GROUP BY 1
ORDER BY 1
