import pytest

from support.a2a import RpcFailure, reply

CARD = "/.well-known/agent-card.json"
TWO_CALLERS = {"tokens": {"alice": "token-a", "bob": "token-b"}, "operator_token": "token-o"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


async def test_the_card_comes_from_the_settings_and_is_cached(site):
    skill = {"id": "s", "name": "S", "description": "d"}
    async with site(card={"name": "Demo", "version": "2", "skills": [skill]}) as client:
        response = await client.http.get(CARD)
        card = response.json()
        assert (await client.http.get("/.well-known/agent.json")).json() == card
        again = await client.http.get(CARD, headers={"if-none-match": response.headers["etag"]})
    assert (card["name"], card["version"], card["skills"][0]["id"]) == ("Demo", "2", "s")
    assert {card["url"], *(i["url"] for i in card["supportedInterfaces"])} == {
        f"{client.url}/",
        client.url,
    }
    assert "max-age" in response.headers["cache-control"] and again.status_code == 304


async def test_the_cards_url_is_the_public_one_or_else_the_checked_host(site):
    async def url(client, host):
        return (await client.http.get(CARD, headers={"host": host})).json()["url"]

    async with site({"public_url": "https://example.com/a"}) as client:
        assert await url(client, "example.com") == "https://example.com/a/"
    async with site({"allowed_hosts": ["agent.test"]}) as client:
        assert await url(client, "Agent.test:81") == "http://Agent.test:81/"
        assert await url(client, "[::1]:81") == "http://[::1]:81/"


@pytest.mark.parametrize("host", ["evil.test", "localhost.evil.test", "localhost/x", "a@localhost"])
async def test_an_unknown_host_is_refused_except_for_probes(v1, host):
    response = await v1.http.get(CARD, headers={"host": host})
    assert response.status_code == 403 and "allowed_hosts" in response.text
    assert (await v1.http.get("/healthz", headers={"host": host})).status_code == 200


@pytest.mark.parametrize("origin", ["https://evil.test", "null", "http://127.0.0.1:1"])
async def test_a_page_from_elsewhere_starts_no_task(v1, origin):
    body = v1.envelope("send", {"message": v1.message("hi")})
    response = await v1.http.post("/", json=body, headers={"origin": origin})
    assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    assert await v1.runtime.tasks() == []
    assert (await v1.http.post("/", json=body, headers={"origin": v1.url})).status_code == 200


async def test_a_listed_origin_passes_preflight_without_a_token(site):
    origin = {"origin": "https://app.test"}
    async with site({"cors_origins": ["https://app.test"], "token": "token-a"}) as client:
        asking = origin | {"access-control-request-headers": "authorization"}
        preflight = await client.http.options("/", headers=asking)
        refused = await client.http.post("/", json={}, headers=origin)
    assert preflight.status_code == 204
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    assert refused.status_code == 401
    assert refused.headers["access-control-allow-origin"] == "https://app.test"


@pytest.mark.parametrize("headers", [{}, bearer("token-"), bearer(""), bearer("token-o")])
async def test_calls_need_a_callers_token_but_the_card_does_not(site, headers):
    async with site(TWO_CALLERS) as client:
        headers = {name: value.strip() for name, value in headers.items()}
        response = await client.http.post("/", json=client.envelope("list", {}), headers=headers)
        card = await client.http.get(CARD)
    assert response.status_code == 401 and response.headers["www-authenticate"].startswith("Bearer")
    assert card.json()["security"] == [{"bearer": []}] and "token-" not in card.text


async def test_callers_share_neither_tasks_nor_contexts(site, version):
    async with site(TWO_CALLERS, version=version) as client:
        alice, bob = client.holding("token-a"), client.holding("token-b")
        task = await alice.send("who", contextId="c")
        assert reply(task) == "alice {}"
        with pytest.raises(RpcFailure, match="not found"):
            await bob.call("get", id=task["id"])
        assert (await bob.call("list"))["totalSize"] == 0
        assert reply(await bob.send("history", contextId="c")) == ""


async def test_the_extended_card_is_for_token_holders(site, version):
    card = {"extended_skills": [{"id": "inner", "name": "I", "description": "d"}]}
    async with site({"token": "token-a"}, version=version, card=card) as client:
        holder = client.holding("token-a")
        assert "inner" not in (await client.http.get(CARD)).text
        for method in "extended", "agent/authenticatedExtendedCard":
            assert (await holder.call(method))["skills"][-1]["id"] == "inner"
        path = "/agent/authenticatedExtendedCard"
        assert "inner" in (await client.http.get(path, headers=bearer("token-a"))).text
        assert (await client.http.get(path)).status_code == 401
    async with site(version=version, card=card) as client:
        with pytest.raises(RpcFailure) as caught:
            await client.call("extended")
        assert caught.value.code == {"1.0": -32004, "0.3": -32007}[version]
        assert "inner" not in str(await client.call("agent/authenticatedExtendedCard"))


@pytest.mark.parametrize(
    ("server", "token", "status"),
    [
        ({}, None, 200),
        ({"token": "token-a"}, None, 401),
        ({"token": "token-a"}, "token-a", 200),
        (TWO_CALLERS, "token-a", 403),
        (TWO_CALLERS, "token-o", 200),
    ],
)
async def test_admin_views_are_for_the_operator_or_a_sole_caller(site, server, token, status):
    async with site(server) as client:
        for path in "/admin/status", "/admin/tasks":
            response = await client.http.get(path, headers=bearer(token) if token else {})
            assert response.status_code == status and "token-" not in response.text


async def test_admin_views_count_and_list_tasks(v1):
    await v1.send("hi")
    paused = await v1.send("ask So?")
    status = (await v1.http.get("/admin/status")).json()
    assert (status["tasks"]["total"], status["tasks"]["active"]) == (2, 1)
    assert (status["running"], status["turnTimeoutMs"]) == (True, 600_000)
    (row,) = (await v1.http.get("/admin/tasks?limit=1")).json()["tasks"]
    assert (row["id"], row["state"]) == (paused["id"], "input-required")
    assert (row["artifacts"], row["history"]) == (0, 1)
    assert (await v1.http.get("/admin/tasks?limit=x")).status_code == 400


async def test_wrong_paths_and_methods_are_told_apart(v1):
    assert (await v1.http.get("/nope")).status_code == 404
    assert (await v1.http.get("/")).headers["allow"] == "POST"
    assert (await v1.http.head("/readyz")).status_code == 200
