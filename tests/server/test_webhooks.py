import gzip
import hmac
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from flowkit import Store, node
from flowkit.engine.api import new_header
from flowkit.triggers import Hmac, Token
from tests.support.serving import (
    api,
    ask,
    clock_at,
    echo,
    hook,
    on_sqlite,
    orders,
    output,
    served,
    until,
)


class Order(BaseModel):
    id: int
    total: float = 0


def typed(order: Order):
    return echo(order)


def sign(body, secret=b"s3cret"):
    return hmac.digest(secret, body, "sha256").hex()


def test_the_body_is_converted_for_the_only_parameter(store):
    with served(orders(typed), store=store) as server:
        assert output(store, hook(server, "orders", {"id": "7"})) == Order(id=7)


def test_a_decimal_keeps_every_digit_and_an_unannotated_number_is_a_plain_float(store):
    def body(exact: Decimal, rest):
        return echo([exact, rest])

    exact = orders(body, params=lambda body: {"exact": body[0], "rest": body})
    with served(exact, store=store) as server:
        decimal, [number] = output(store, hook(server, "orders", b"[1234567890.123456789012]"))
    assert decimal == Decimal("1234567890.123456789012")
    assert (number, type(number)) == (1234567890.123456789012, float)


@on_sqlite
def test_params_maps_the_body(store):
    mapped = orders(lambda a, b: echo(a + b), params=lambda body: {"a": body[0], "b": body[1]})
    with served(mapped, store=store) as server:
        assert output(store, hook(server, "orders", [1, 2])) == 3


def test_a_dag_without_parameters_needs_no_body_and_any_id_has_a_hook(store):
    with served(orders(lambda: echo(1)).override(id="é {x}"), store=store) as server:
        assert output(store, hook(server, "%C3%A9%20%7Bx%7D", None)) == 1
        assert hook(server, "other", {}).status == 404
        assert ask(server, "GET", "/hooks/other").status == 405


def test_twenty_simultaneous_deliveries_to_two_servers_make_one_run(store):
    keyed, together = orders(dedup_key="{order.id}"), threading.Barrier(20)
    with served(keyed, store=store) as one, served(keyed, store=store) as two:

        def send(n):
            together.wait(60)
            return hook((one, two)[n % 2], "orders", {"order": {"id": 1}, "n": n})

        with ThreadPoolExecutor(20) as pool:
            answers = sorted(pool.map(send, range(20)), key=lambda answer: answer.status)
    [run] = Store(store).runs()
    assert [(answer.status, answer.json) for answer in answers] == [
        *[(200, {"run_id": run.id, "deduplicated": True})] * 19,
        (202, {"run_id": run.id}),
    ]


def test_deduplication_survives_a_restart_and_ends_with_its_window(store):
    keyed = orders(dedup_key=lambda body: body["id"], dedup_window=600)
    with clock_at("2027-01-01T00:00Z") as clock:
        with served(keyed, store=store) as server:
            first = hook(server, "orders", {"id": 1}).json["run_id"]
        with served([keyed, keyed.override(id="other")], store=store) as server:
            clock.move_to("2027-01-01T00:09:59Z")
            assert hook(server, "orders", {"id": 1}).json["run_id"] == first
            assert hook(server, "other", {"id": 1}).status == 202
            clock.move_to("2027-01-01T00:10Z")
            assert [hook(server, "orders", {"id": 1}).status for _ in range(2)] == [202, 200]


def test_a_rejected_delivery_does_not_use_up_its_key(store):
    good = {"Authorization": "Bearer s3cret"}
    with served(orders(typed, Token("s3cret\n"), dedup_key="{id}"), store=store) as server:
        assert hook(server, "orders", {"id": 1}).status == 401
        refused = hook(server, "orders", {"id": 1, "total": "much"}, good)
        assert (refused.status, "order.total" in refused.json["error"]) == (400, True)
        assert hook(server, "orders", {"id": 1}, good).status == 202
    assert len(Store(store).runs()) == 1


def test_a_full_queue_refuses_only_new_runs_of_that_dag_and_keeps_their_keys_free(store):
    keyed = orders(dedup_key="{id}")
    with served([keyed, keyed.override(id="other")], store=store) as server:
        server.deployment.stop_starting()
        headers = (new_header(keyed, {"order": None}) for _ in range(9_999))
        server.deployment.database.enqueue(*headers)
        last = hook(server, "orders", {"id": 1})
        refused = hook(server, "orders", {"id": 2})
        assert (last.status, refused.status, refused.headers["Retry-After"]) == (202, 429, "5")
        assert hook(server, "orders", {"id": 1}).status == 200
        assert hook(server, "other", {"id": 1}).status == 202
        api(server, "POST", f"/runs/{last.json['run_id']}/cancel")
        assert hook(server, "orders", {"id": 2}).status == 202


@on_sqlite
def test_bad_bodies_get_400_with_the_cause(store):
    cases = {
        b"": "is empty",
        b"{'id': 1}": "line 1 column 2",
        b'{"id": NaN}': "NaN",
        b'{"id": 1e999}': "too large",
        b'{"id": %s}' % (b"9" * 5000): "too large",
        b'{"id": "\xe9"}': "UTF-8",
        b"[" * 200_000: "more than 100 deep",
        b"[" * 101 + b"]" * 101: "more than 100 deep",
        b'{"other": 1}': "no id",
    }
    with served(orders(dedup_key="{id}"), store=store) as server:
        for body, cause in cases.items():
            answer = hook(server, "orders", body)
            assert (answer.status, cause in answer.json["error"]) == (400, True), body[:20]
        assert hook(server, "orders", b"no", {"Content-Encoding": "gzip"}).status == 400
    assert Store(store).runs() == []


def test_odd_but_valid_json_arrives_as_it_was_sent(store):
    with served(orders(), store=store) as server:
        assert output(store, hook(server, "orders", b'\xef\xbb\xbf{"a": 1}')) == {"a": 1}
        odd = {"nul": "\0", "lone": "\ud800", "big": 2**80, "wide": [[]] * 200}
        assert output(store, hook(server, "orders", odd)) == odd


@on_sqlite
def test_an_error_in_params_is_logged_and_not_told_to_the_sender(store, caplog):
    def params(body):
        raise RuntimeError("internal detail")

    with served(orders(params=params), store=store) as server:
        answer = hook(server, "orders", {})
    assert answer.status == 400
    assert b"internal detail" not in answer.body
    assert "internal detail" in caplog.text


def test_five_mebibytes_pass_and_more_does_not_however_it_is_sent(store):
    most = b'"%s"' % (b"x" * (5 * 2**20 - 2))
    with served(orders(lambda text: echo(len(text))), store=store) as server:
        assert output(store, hook(server, "orders", most)) == len(most) - 2
        assert hook(server, "orders", most + b" ").status == 413
        assert hook(server, "orders", iter([most, b" "])).status == 413
        zipped = gzip.compress(most + b" ")
        assert hook(server, "orders", zipped, {"Content-Encoding": "gzip"}).status == 413


@on_sqlite
def test_a_signature_covers_the_raw_body_and_is_checked_before_it_is_parsed(store):
    body = b'{ "id" : 1 }'
    with served(orders(auth=Hmac(SecretStr("s3cret"), header="X-Sig")), store=store) as server:
        for good in (sign(body), f"sha256={sign(body)}", sign(body).upper()):
            assert hook(server, "orders", body, {"x-sig": good}).status == 202
        for bad in ("", "sha256=", sign(body)[:-1], sign(body, b"other"), sign(b"{}"), b"\xff"):
            assert hook(server, "orders", body, {"X-Sig": bad}).status == 401
        assert hook(server, "orders", b"not json").status == 401
        assert hook(server, "orders", b"not json", {"X-Sig": sign(b"not json")}).status == 400


@on_sqlite
def test_a_hook_s_token_and_the_server_s_do_not_stand_for_each_other(store):
    with served(orders(auth=Token("s3cret")), store=store) as server:
        for bad in ("s3cret", "Basic s3cret", "Bearer ", "Bearer s3cre", f"Bearer {server.token}"):
            assert hook(server, "orders", b"not json", {"Authorization": bad}).status == 401
        assert api(server, "GET", "/runs", headers={"Authorization": "Bearer s3cret"}).status == 401


@on_sqlite
@pytest.mark.parametrize("auth", [Token("s3cret"), Hmac("s3cret")], ids=repr)
def test_secrets_are_compared_in_constant_time(store, monkeypatch, auth):
    headers = {"Authorization": "Bearer s3cret", "X-Signature": sign(b"{}")}
    with served(orders(auth=auth), store=store) as server:
        assert hook(server, "orders", b"{}", headers).status == 202
        monkeypatch.setattr(hmac, "compare_digest", lambda given, expected: False)
        assert hook(server, "orders", b"{}", headers).status == 401


@on_sqlite
@pytest.mark.parametrize("header", ["X-Gitlab-Token", "Authorization"])
def test_a_token_may_be_the_whole_of_any_header(store, header):
    with served(orders(auth=Token(["new", "old"], header=header)), store=store) as server:
        sent = ["new", "old", "", "Bearer new", "ne"]
        answers = [hook(server, "orders", {}, {header.lower(): token}) for token in sent]
        assert hook(server, "orders", {}, {"Authorization": "Bearer new"}).status == 401
    assert [answer.status for answer in answers] == [202, 202, 401, 401, 401]
    assert header in answers[-1].json["error"]


@on_sqlite
def test_a_function_verifies_the_raw_body_and_only_true_lets_it_in(store, caplog):
    def verify(body, headers):
        if headers["x-proof"] == "raise":
            raise ValueError("expected hunter2")
        return {"ok": False} if headers["x-proof"] == "object" else headers["x-proof"] == sign(body)

    body = b'{ "id" : 1 }'
    with served(orders(auth=verify), store=store) as server:
        assert output(store, hook(server, "orders", body, {"X-Proof": sign(body)})) == {"id": 1}
        bad = [{}, *({"X-Proof": proof} for proof in (sign(body), "raise", "object"))]
        answers = [hook(server, "orders", b"not json", headers) for headers in bad]
    assert [answer.status for answer in answers] == [401] * 4
    assert "raised ValueError" in caplog.text
    assert "must return True or False, not dict" in caplog.text
    assert "hunter2" not in caplog.text + repr([answer.body for answer in answers])


@on_sqlite
@pytest.mark.parametrize(
    "params",
    [
        lambda body, h: {"order": h["x-kind"]},
        lambda body, headers=None: {"order": headers["x-kind"]},
        lambda body, name="x-kind", *, headers: {"order": headers[name]},
        lambda body, name="kind": {"order": body[name]},
    ],
)
def test_a_function_gets_the_headers_if_it_asks_for_them(store, params):
    with served(orders(params=params), store=store) as server:
        assert output(store, hook(server, "orders", {"kind": "a"}, {"X-Kind": "a"})) == "a"


@on_sqlite
def test_a_body_may_be_empty_only_if_the_parameters_can_come_from_headers(store):
    dags = [
        orders(params=lambda body, headers: {"order": [body, headers["X-Kind"]]}),
        orders(params=lambda body: {"order": body}).override(id="other"),
    ]
    with served(dags, store=store) as server:
        assert output(store, hook(server, "orders", None, {"X-Kind": "a"})) == [None, "a"]
        assert hook(server, "other", None).status == 400


@on_sqlite
@pytest.mark.parametrize("key", ["{header:x-id}-{n}", lambda body, headers: headers.get("x-id")])
def test_a_key_may_come_from_a_header(store, key):
    with served(orders(dedup_key=key), store=store) as server:
        sent = [{"X-Id": "a"}, {"X-ID": "a"}, {"X-Id": "b"}, {"X-Id": b"\xff"}, {}]
        answers = [hook(server, "orders", {"n": 1}, headers) for headers in sent]
    assert [answer.status for answer in answers] == [202, 200, 202, 202, 400]


@on_sqlite
def test_a_delivery_that_when_turns_down_is_acknowledged_and_needs_and_uses_no_key(store):
    picky = orders(typed, dedup_key="{id}", when=lambda body, headers: headers["X-Kind"] == "paid")
    with served(picky, store=store) as server:
        for body in ({"id": 1}, {"no": "order"}):
            answer = hook(server, "orders", body, {"X-Kind": "viewed"})
            assert (answer.status, answer.json) == (200, {"ignored": True})
        assert hook(server, "orders", {"id": 1}).status == 400
        assert hook(server, "orders", {"id": 1}, {"X-Kind": "paid"}).status == 202
    assert len(Store(store).runs()) == 1


@on_sqlite
def test_credentials_are_not_among_the_headers_that_can_be_stored(store):
    keeps_all = orders(auth=Token("s3cret", "X-Key"), params=lambda _, headers: {"order": headers})
    sent = {"x-key": "s3cret", "Authorization": "Basic s3cret", "Cookie": "s3cret", "X-Kind": "a"}
    with served(keeps_all, store=store) as server:
        kept = output(store, hook(server, "orders", {}, sent))
    assert kept["x-kind"] == "a"
    assert "s3cret" not in repr(kept)


@on_sqlite
def test_a_page_on_another_origin_cannot_call_an_open_hook(store):
    with served(orders(), store=store) as server:
        assert hook(server, "orders", {}, {"Origin": "http://127.0.0.1:1"}).status == 403


@on_sqlite
def test_a_payload_cannot_choose_a_file_a_host_or_a_secret(store):
    default = SecretStr("hunter2")

    def body(order, to: Path = Path("out"), host="shop.test", key: SecretStr = default):
        return echo([order, to, host, key.get_secret_value() == "hunter2"])

    payload = {"to": "elsewhere", "host": "other.test", "key": "mine", "store": "x", "id": "{key}"}
    with served(orders(body, dedup_key="{id}"), store=store) as server:
        answer = hook(server, "orders", payload)
        assert output(store, answer) == [payload, Path("out"), "shop.test", True]
        assert "key" not in Store(store).get(answer.json["run_id"]).params


def test_a_secret_that_comes_with_a_delivery_is_refused_and_shown_nowhere(store, caplog):
    def body(password: SecretStr):
        pass

    with served(orders(body, params=lambda body: body), store=store) as server:
        answer = hook(server, "orders", {"password": "hunter2"})
    assert answer.status == 500
    assert "'password': secrets are never stored" in answer.json["error"]
    assert "hunter2" not in caplog.text + answer.json["error"]
    assert Store(store).runs() == []


@on_sqlite
def test_a_params_function_that_hangs_holds_up_no_other_hook(store):
    entered, release = threading.Event(), threading.Event()

    def params(body):
        entered.set()
        return {"order": release.wait(120)}

    dags = [orders(params=params), orders().override(id="other")]
    with served(dags, store=store) as server, ThreadPoolExecutor() as pool:
        stuck = pool.submit(hook, server, "orders", {})
        assert entered.wait(60)
        assert output(store, hook(server, "other", [1])) == [1]
        release.set()
        assert output(store, stuck.result()) is True


@pytest.mark.parametrize(("limit", "most"), [(None, 8), (1, 1)])
def test_runs_start_in_order_and_within_the_limit_across_servers(store, limit, most):
    release, started = threading.Event(), []

    @node
    def hold(n):
        started.append(n)
        release.wait(120)

    slow = orders(lambda order: hold(order[0])).override(max_active_runs=limit)
    with served(slow, store=store) as one, served(slow, store=store) as two:
        for n in range(12):
            hook((one, two)[n % 2], "orders", [n])
        until(lambda: len(started) >= most)
        held, queued = sorted(started), len(Store(store).runs(status="queued"))
        release.set()
        until(lambda: len(Store(store).runs(status="completed")) == 12)
    assert (held, queued) == (list(range(most)), 12 - most)
    assert sorted(started) == list(range(12))


@on_sqlite
def test_a_sender_that_also_accepts_html_is_refused_in_json(store):
    java = {"Accept": "text/html, image/gif, image/jpeg, */*; q=0.2", "Content-Encoding": "gzip"}
    with served(orders(), store=store) as server:
        answer = hook(server, "orders", gzip.compress(bytes(6 << 20)), java)
    assert (answer.status, answer.json) == (413, {"error": "The body is larger than 5 MiB."})
