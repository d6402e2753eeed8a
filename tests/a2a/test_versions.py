"""Serving only some versions, and serving under a path."""

import pytest

from support.a2a import Client, RpcFailure, reply

CARD = "/.well-known/agent-card.json"
OLDER = {"url", "preferredTransport", "protocolVersion", "security"}


async def refusal(client):
    with pytest.raises(RpcFailure) as caught:
        await client.send("hi")
    return caught.value.code


async def test_1_0_alone_has_a_pure_card_and_refuses_the_rest(site):
    async with site({"token": "token-a"}, a2a={"versions": ["1.0"]}) as client:
        card = (await client.http.get(CARD)).json()
        assert not card.keys() & {*OLDER, "supportsAuthenticatedExtendedCard"}
        assert card["securitySchemes"]["bearer"] == {"httpAuthSecurityScheme": {"scheme": "bearer"}}
        assert card["supportedInterfaces"] == [
            {"url": f"{client.url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
            {"url": client.url, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
        ]
        assert reply(await client.holding("token-a").send("hi")) == "hi"
        assert await refusal(Client(client.http, "0.3", "token-a")) == -32009


async def test_without_1_0_there_is_no_rest_and_no_newer_field(site):
    async with site({"token": "token-a"}, a2a={"versions": ["0.3"]}) as client:
        card = (await client.http.get(CARD)).json()
        assert card.keys() >= OLDER
        assert not card.keys() & {"supportedInterfaces", "securityRequirements"}
        assert reply(await Client(client.http, "0.3", "token-a").send("hi")) == "hi"
        assert await refusal(client.holding("token-a")) == -32009
        assert (await client.http.get("/tasks")).status_code == 404


async def test_a_card_is_revalidated_by_date_unless_a_tag_is_given(v1):
    since = {"If-Modified-Since": (await v1.http.get(CARD)).headers["last-modified"]}
    assert (await v1.http.get(CARD, headers=since)).status_code == 304
    assert (await v1.http.get(CARD, headers=since | {"If-None-Match": '"x"'})).status_code == 200


@pytest.mark.parametrize("prefix", ["/agents/one", "/tasks", "/agent"])
async def test_a_public_path_may_be_stripped_or_not(site, prefix):
    public = f"https://example.com{prefix}"
    async with site({"public_url": public, "token": "token-a"}) as client:
        http, body = client.http, client.envelope("send", {"message": client.message("hi")})
        http.headers["Authorization"] = "Bearer token-a"
        for base in "", prefix:
            card = (await http.get(base + CARD)).json()
            assert [each["url"] for each in card["supportedInterfaces"][:2]] == [
                f"{public}/",
                public,
            ]
            for root in base or "/", f"{base}/":
                task = (await http.post(root, json=body)).json()["result"]["task"]
            assert (await http.get(f"{base}/tasks/{task['id']}")).json() == task
            for path in "/tasks", "/agent/authenticatedExtendedCard", "/healthz":
                assert (await http.get(base + path)).status_code == 200
        assert (await http.get(f"{prefix}x{CARD}")).status_code == 404
