"""The examples on logs and events."""

from pathlib import Path

import dataflow
from tests.support.processes import python

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_rails_example_collects_every_request(project):
    assert python(EXAMPLES / "rails_requests.py").stdout.startswith("3000 requests\nAdmin::UsersController#edit: ")
    actions = dataflow.compute_node("actions").all()
    assert (len(actions), sum(len(action["value"]) for action in actions)) == (3, 3000)
    assert actions[0]["value"][0].keys() == {"time", "duration_ms"}


def test_the_events_example_stores_every_event(project):
    assert "[{'logins': 8000}]" in python(EXAMPLES / "events.py").stdout
    assert dataflow.data_node("site.pay").count() == 8000
