import pytest

from flowkit.http import Api, ApiKey, Bearer, RedirectError
from tests.support.calls import error_of, failed
from tests.support.wire import reply


def to(location, status=302):
    return reply(status=status, Location=location)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_get_keeps_its_credentials_within_the_origin(wire, status):
    server = wire(to("../new place?sig=a%2Fb~", status), reply(1))
    api = Api(server.url, auth=ApiKey("k", query="key"), headers={"X-Team": "t"})
    assert api.get("/a/b").run().output == 1
    assert server.targets == ["/a/b?key=k", "/new%20place?sig=a%2Fb~&key=k"]
    assert server.seen[1].headers["X-Team"] == "t"


@pytest.mark.parametrize(
    "auth", [Bearer("hush"), ApiKey("hush", header="X-Api-Key"), ApiKey("hush", query="key")]
)
def test_credentials_and_headers_never_leave_the_origin_nor_return_to_it(wire, auth):
    home = wire(lambda seen: to(away.url + seen.target), reply(1))
    away = wire(to(f"{home.url}/back"))
    Api(home.url, auth=auth, headers={"X-Team": "hush"}).get(params={"a": 1}).run()
    assert away.targets == ["/?a=1"]
    assert "hush" not in f"{away.seen[0].headers}{home.seen[1].headers}{home.seen[1].target}"


def test_ten_redirects_are_followed_and_no_more(wire):
    assert Api(wire(*[to("/")] * 10, reply(1)).url).get().run().output == 1
    server = wire(to("/"))
    assert type(error_of(Api(server.url).get())) is RedirectError
    assert len(server.seen) == 11


def test_https_never_becomes_http(wire, authority):
    plain = wire(reply(1))
    secure = wire(to(plain.url), tls=authority.tls)
    assert "https into http" in str(error_of(Api(secure.url, ssl=authority.file).get()))
    assert not plain.seen


@pytest.mark.parametrize("target", ["mailto:me", "ftp://HOST/", "http://[", "http://a b/"])
def test_a_target_that_is_no_web_url_is_refused(wire, target):
    server = wire(lambda seen: to(target.replace("HOST", seen.headers["Host"])))
    assert (type(error_of(Api(server.url).get())), len(server.seen)) == (RedirectError, 1)


def test_303_after_a_post_is_followed_as_a_get(wire):
    away = wire(reply("receipt"))
    assert Api(wire(to(away.url, 303)).url).post().run({"a": 1}).output == "receipt"
    assert (away.seen[0].method, away.seen[0].body) == ("GET", b"")


@pytest.mark.parametrize("status", [307, 308])
def test_307_and_308_repeat_a_post_within_the_origin(wire, status):
    server = wire(to("/v2", status), reply(1))
    Api(server.url).post().run({"a": 1})
    assert (server.seen[1].method, server.seen[1].json) == ("POST", {"a": 1})


@pytest.mark.parametrize("method", ["post", "put", "delete"])
@pytest.mark.parametrize(("status", "leaves"), [(301, 0), (302, 0), (307, 1), (308, 1)])
def test_any_other_redirect_of_a_write_names_its_target(wire, method, status, leaves):
    away = wire(reply(1))
    home = wire(to(f"{away.url * leaves}/v2?token=hush", status))
    message = str(error_of(getattr(Api(home.url), method)(json={})))
    assert f"{(away if leaves else home).url}/v2 was not followed" in message
    assert (len(home.seen), away.seen) == (1, [])


def test_a_post_stays_in_doubt_whatever_follows_its_303(wire, refusing_url):
    assert failed(Api(wire(to("/gone", 303), reply(status=404)).url).post(), 1).in_doubt
    assert failed(Api(wire(to(refusing_url, 303)).url).post(), 1).in_doubt


def test_an_expected_redirect_is_the_answer(wire):
    post = Api(wire(to("/next")).url).post(expected_status=302, parse="response")
    assert post.run(1).output.headers["Location"] == "/next"
