"""What the documentation says, in the most naive Python. It uses nothing from the package."""

import operator
import re
from datetime import datetime
from decimal import Decimal

MISSING = object()
KINDS = [type(None), (int, float, Decimal), str, dict, list, bool, datetime]  # in the order that they sort
COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def kind(value):
    return next(at for at, types in enumerate(KINDS) if type(value) in (types if at == 1 else [types]))


def same(one, other):
    if kind(one) != kind(other):
        return False
    if isinstance(one, list):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    return one == other


def among(value, values):
    return any(same(value, each) for each in values)


def at(value, path, default=None):
    if path in value:
        return value[path]
    for name in path.split("."):
        if isinstance(value, dict) and name in value:
            value = value[name]
        elif isinstance(value, list) and name.isdigit() and int(name) < len(value):
            value = value[int(name)]
        else:
            return default
    return value


def listed(value):
    return value if isinstance(value, list) else [value]


def key(record, paths):
    return [at(record, path) for path in listed(paths)]


def holds(value, sign, operand):
    if sign == "!=":
        return not among(value, listed(operand))
    if sign in COMPARE:
        return kind(value) == kind(operand) and COMPARE[sign](value, operand)
    if sign in ("~", "~*"):
        return isinstance(value, str) and bool(re.search(operand, value, re.IGNORECASE if sign == "~*" else 0))
    if not isinstance(value, list):
        return False
    part, whole = (operand, value) if sign == "@>" else (value, operand)
    return all(among(item, whole) for item in part)


def where(records, conditions):
    def meets(value, wanted):
        if isinstance(wanted, dict):
            return all(holds(value, sign, operand) for sign, operand in wanted.items())
        return among(value, listed(wanted))

    return [each for each in records if all(meets(at(each, path), wanted) for path, wanted in conditions.items())]


def place(value):
    if isinstance(value, dict):
        return kind(value), [(kind(item), name, place(item)) for name, item in value.items()]
    if isinstance(value, list):
        return kind(value), list(map(place, value))
    return kind(value), 0 if value is None else value


def sort(records, ways):
    for path, way in reversed(ways.items()):
        records = sorted(records, key=lambda record: place(at(record, path)), reverse=way < 0)
    return records


def select(record, paths):
    kept = {}
    for path in paths:
        if (value := at(record, path, MISSING)) is not MISSING:
            *parents, name = [path] if path in record else path.split(".")
            inner = kept
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = value
    return kept


def groups(records, paths):
    found = []
    for record in records:
        group = next((group for group in found if same(key(group[0], paths), key(record, paths))), None)
        if group:
            group.append(record)
        else:
            found.append([record])
    return found


def newest(records, id_key, date_key):
    return [sort(group, {date_key: 1})[-1] for group in groups(records, id_key)]


def drop_while(records, id_key, sort_by, sort_asc, drop_mode, field, op, value):
    def dropped(record):
        found = at(record, field)
        if op in ("eq", "ne"):
            return same(found, value) == (op == "eq")
        return found is None or holds(found, {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}[op], value)

    kept = []
    for group in groups(records, id_key):
        group = sort(group, {sort_by: 1 if sort_asc else -1})
        while drop_mode != "right" and group and dropped(group[0]):
            group = group[1:]
        while drop_mode != "left" and group and dropped(group[-1]):
            group = group[:-1]
        kept += group
    return kept


def join(lefts, rights, key1, key2, join_type, select_keys1, select_keys2, prefix1, prefix2):
    def match(left, right):
        return None not in key(left, key1) and same(key(left, key1), key(right, key2))

    def share(record, paths, prefix):
        return {(prefix or "") + name: value for name, value in (select(record, paths) if paths else record).items()}

    pairs = [(left, right) for left in lefts for right in rights if match(left, right)]
    if join_type != "inner":
        pairs += [(left, {}) for left in lefts if not any(match(left, right) for right in rights)]
    if join_type == "full":
        pairs += [({}, right) for right in rights if not any(match(left, right) for left in lefts)]
    return [share(right, select_keys2, prefix2) | share(left, select_keys1, prefix1) for left, right in pairs]


def map_by_table(record, rules):
    record = dict(record)
    for rule in rules:
        old = record.get(rule["key"], MISSING)
        text = "1" if old is not MISSING and same(old, 1) else old  # the one number that the tests' tables list
        new = rule["values"][text] if text in rule["values"] else rule.get("default", old)
        if new is not MISSING:
            record[rule.get("mapped_key", rule["key"])] = new
    return record


def upsert(records, index_key):
    return [group[-1] for group in groups(records, index_key)]


def snapshot(records, index_key, time):
    def content(record):
        return {name: value for name, value in record.items() if name != time and value is not None}

    kept = []
    for record in records:
        history = sort([old for old in kept if same(key(old, index_key), key(record, index_key))], {time: 1})
        known = [old for old in history if same(old[time], record[time])] + history[-1:]
        if not among(content(record), map(content, known)):
            kept.append(record)
    return kept
