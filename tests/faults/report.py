"""The figures of a run. Only faults that landed count."""

from collections import Counter

from dataflow.cli.tables import print_table

DATABASES = ("mongodb", "postgresql", "mysql")
_OPERATIONS = ("rebuild", "refresh", "append", "add")


def finding(result, seed):
    template = (
        "PROBLEM: {problem}\n{kind} in {operation} ({manner}) on {database}, {moment} {step}, with {others}\n"
        "Repeat it: bin/faults 1 --seed {seed} --database {database} --first {number}\n{output}"
    )
    return template.format(**result, seed=seed)


def summary(results, seconds):
    landed = [each for each in results if each["landed"]]
    counts = Counter((each["kind"], each[by]) for each in landed for by in ("operation", "database"))
    kinds, columns = Counter(each["kind"] for each in landed), (*_OPERATIONS, *DATABASES)
    rows = [[kind, total, *(counts[kind, column] for column in columns)] for kind, total in sorted(kinds.items())]
    rows.append(["all", len(landed), *(sum(counts[kind, column] for kind in kinds) for column in columns)])
    print_table(["fault", "all", *columns], rows)
    for database in DATABASES:
        if steps := [each for each in landed if (each["kind"], each["database"]) == ("step", database)]:
            stopped = {(each["operation"], each["manner"], tuple(each["step"])) for each in steps}
            print(f"{database}: stopped at {len(stopped)} of {steps[0]['steps']} writes")
    reads, problems = sum(each.get("reads", 0) for each in results), sum(bool(each["problem"]) for each in results)
    print(
        f"{len(landed)} faults landed in {len(results)} tries and {seconds:.0f} s; {reads} reads; {problems} problems"
    )
