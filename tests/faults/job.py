"""The user's code of the nodes under test."""


def doubled(record):
    return {**record, "n": record["n"] * 2}


def unseen(source, state):
    records = source.all()
    seen, state["seen"] = state.get("seen", []), sorted({record["batch"] for record in records})
    return [doubled(record) for record in records if record["batch"] not in seen]


def one_for_its_batch(record):
    yield record["batch"], 1


def total(_, values):
    return sum(values)
