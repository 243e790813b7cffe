"""Operators as nodes, and the mistakes that are caught before anything runs."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
from pydantic import SecretStr

from flowkit import DefinitionError, Poll, Retry, dag, node
from flowkit.http import Api, ApiKey, Basic, Bearer, Cursor, NextLink, OAuth2, Offset, Pages
from tests.support.wire import reply

URL = "http://127.0.0.1"
api = Api(URL)

MISTAKES = {
    "must be a full URL": lambda: Api("api.example.com/hush"),
    "base_url must be": lambda: Api(None),
    "holds a user name": lambda: Api("http://me:hush@127.0.0.1"),
    "takes no {placeholder}": lambda: Api(URL + "/{tenant}"),
    "Set idempotent on an operator": lambda: Api(URL, idempotent=True),
    "cannot serve all": lambda: Api(URL, idempotency_key="hush"),
    "auth must be a Bearer": lambda: Api(URL, auth=("me", "hush")),
    "headers must be a dict": lambda: Api(URL, headers="Authorization: hush"),
    "header's name": lambda: Api(URL, headers={"Authorization: hush": ""}),
    "line break": lambda: Api(URL, headers={"X-Key": "hush\nhush"}),
    "proxy must be": lambda: Api(URL, proxy="socks5://me:hush@127.0.0.1"),
    "ssl must be": lambda: Api(URL, ssl="hush.pem"),
    "Did you mean 'retry'": lambda: api.get("/a", retries=3),
    "Did you mean 'none_on'": lambda: api.get("/a").override(non_on=404),
    "above zero": lambda: api.get(request_timeout=0),
    "zero or more": lambda: api.get(request_timeout=float("nan")),
    "a status such as": lambda: api.get(none_on="404"),
    "at least one status": lambda: api.get(expected_status=[]),
    'one of "json"': lambda: api.get(parse="xml"),
    "pydantic can validate": lambda: api.get(model=Api),
    "which read JSON": lambda: api.get(parse="text", paginate=NextLink()),
    "both paginate and poll": lambda: api.get(paginate=NextLink(), poll=Poll()),
    "a NextLink, Cursor": lambda: api.get(paginate=NextLink),
    "Remove executor": lambda: api.get(executor="process"),
    "cannot be retried": lambda: api.post(retry=Retry(3)),
    "cannot be polled": lambda: api.post(poll=Poll()),
    "Give one body": lambda: api.post(json=1, data=b""),
    "has no parameter 'to'": lambda: api.get(to="file"),
    "is a download": lambda: api.download(model=int),
    "Rename the placeholder": lambda: api.get("/{params}"),
    "name in braces": lambda: api.get("/{user-id}"),
    "literal brace": lambda: api.get("/{a"),
    "path must be text": lambda: api.get(SecretStr("hush")),
    "token is None": lambda: Bearer(None),
    "token is empty": lambda: Bearer(""),
    "password is a bytes": lambda: Basic("me", b"hush"),
    "needs one name": lambda: ApiKey("hush"),
    "token_url must be": lambda: OAuth2("hush", "id", "hush"),
    "size must be a whole number": lambda: Offset("offset", "limit", 0),
    "at must be a key": lambda: Cursor("after", ""),
    "needs one place": lambda: Cursor("after", "next", header="X-Next"),
    "no rows": lambda: Api(URL).get(model=int, on_invalid=print),
    "Set on_invalid on an operator": lambda: Api(URL, on_invalid=print),
    "say retry_refusals=True": lambda: Api(URL).post(retry=Retry(2)),
    "key_lifetime must be": lambda: Api(URL, key_lifetime=0),
    "location must be": lambda: Pages("page", location="body"),
    "Did you mean 'max_pages'": lambda: NextLink(max_page=1),
    "all but the first": lambda: dag(
        lambda: api.post(idempotency_key="k").expand(json=[1])
    ).graph(),
    "needs 'json'": lambda: dag(lambda: api.post()()).graph(),
    "needs 'day'": lambda: api.get("/{day}").run(),
    "use get_a.run(": lambda: api.get("/a")(),
    "post_a is made but never used": lambda: dag(lambda: api.post("/a") and None).graph(),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_line_and_without_its_secret(words):
    with pytest.raises(DefinitionError) as caught:
        MISTAKES[words]()
    assert words in str(caught.value)
    assert "test_definitions.py:" in str(caught.value)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    "path", ["../a", "/a/../../b", "/%2e%2E/a", "/a\\..\\b", "//127.0.0.2", "http://127.0.0.2/a"]
)
def test_a_path_may_not_leave_the_base(path):
    with pytest.raises(DefinitionError, match="leaves the base URL"):
        api.get(path)


def test_a_query_value_given_by_name_is_pointed_to_params():
    with pytest.raises(DefinitionError, match=r"no parameter 'day'.* go in params="):
        api.get("/orders").run(day="x")


def test_the_default_id_comes_from_the_method_and_the_path():
    assert api.get("/orders/{day}?key=hush").id == "get_orders_day"
    assert (api.post().id, api.download("/a.csv").id) == ("post", "download_a_csv")


def test_an_operator_made_in_a_body_may_be_used_through_a_copy_or_alone(wire):
    shop = Api(wire(reply([7])).url)

    @dag
    def pull():
        [n] = shop.get("/ids").run().output
        return shop.get("/{n}").override(id="one").partial(n=n)

    assert pull.run().output == [7]


def test_an_upstream_feeds_the_body_or_the_placeholder(wire):
    server = wire(reply(7))
    shop = Api(server.url)
    order, fetch = node(lambda: {"a": 1}), shop.get("/orders/{id}")
    run = dag(lambda: order >> shop.post("/orders") >> fetch.override(none_on=404)).run()
    assert (server.targets, server.seen[0].json) == (["/orders", "/orders/7"], {"a": 1})
    assert run[fetch] == 7


def test_an_override_leaves_the_original_alone(wire):
    first, second = wire(reply(b"1")), wire(reply(b"2"))
    shop = Api(first.url, headers={"X-A": "a"})
    get = shop.get()
    assert shop.override(second.url, headers={"X-A": "b"}, parse="text").get().run().output == "2"
    assert get.override(parse="bytes").run().output == b"1"
    assert (get.run().output, shop.get().run().output) == (1, 1)
    assert {seen.headers["X-A"] for seen in first.seen} == {"a"}


def test_an_operator_may_be_a_class_attribute(wire):
    class Shop:
        order = Api(wire(lambda seen: reply(seen.path)).url).get("/{n}")

    assert Shop().order.run(3).output == "/3"


def test_defining_an_api_starts_nothing():
    code = (
        "import logging, threading; from flowkit.http import Api; Api('http://127.0.0.1').get();"
        "assert threading.active_count() == 1 and not logging.root.handlers"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("theirs", "ours"), [("query", "params"), ("verify", "ssl")])
def test_another_clients_word_for_an_option_points_to_ours(theirs, ours):
    with pytest.raises(DefinitionError, match=f"no option '{theirs}'. Use {ours}"):
        Api("http://127.0.0.1").get(**{theirs: None})


def test_a_node_with_no_hash_may_be_called_between_making_an_operator_and_using_it():
    @dataclass
    class Constant:
        value: int

        def __call__(self):
            return self.value

    @dag
    def fetch():
        get = api.get("/{n}")
        get(n=node(Constant(1))())

    assert list(fetch.graph().edges) == [("Constant", "get_n")]
