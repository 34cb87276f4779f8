"""Each request's time and duration, collected under its controller action.

python rails_requests.py [LOG]     With no log, it writes one.
"""

import random
import sys

from dataflow import FileNode, MapReduceNode


def write_log(path):
    rng = random.Random(1)
    with open(path, "w") as file:
        for second in range(3000):
            action = rng.choice(["PostsController#index", "PostsController#show", "Admin::UsersController#edit"])
            print(f'Started GET "/" for 127.0.0.1 at 2024-03-01 10:{second // 60:02}:{second % 60:02} +0000', file=file)
            print(f"Processing by {action} as HTML\nCompleted 200 OK in {rng.randrange(5, 400)}ms\n", file=file)
    return path


def by_action(request):
    if request["controller"]:  # assets and routing errors have none
        action = f"{request['controller']}#{request['action']}"
        yield action, {"time": request["time"], "duration_ms": request["duration_ms"]}


def collect(action, requests):
    return requests


if __name__ == "__main__":
    log = FileNode.create("rails_log", path=sys.argv[1] if sys.argv[1:] else write_log("rails.log"), format="rails")
    actions = MapReduceNode.create("actions", dependency_ids=[log], map=by_action, reduce=collect)
    actions.compute()
    print(log.count(), "requests")
    for action in actions.stream():
        slowest = max(request["duration_ms"] or 0 for request in action["value"])
        print(f"{action['_id']}: {len(action['value'])} requests, the slowest {slowest:g} ms")
