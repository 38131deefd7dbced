"""The JSON service, and its page in a real browser."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from test_saved import HELD, ODD, SAMPLES, shop

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.recommender.chat.model import Source
from openclaw_jax.recommender.chat.service import Served, make_app

pytestmark = pytest.mark.xdist_group("saved conversations")


@pytest.fixture(scope="module")
def run():
    return oc.load(SAMPLES / "run-v2/belief_recommender")


@pytest.fixture(scope="module")
def served(run, tmp_path_factory):
    return Served(run, Source.of(run, shop(tmp_path_factory.mktemp("shop")), None, None))


def client(served, trust_users=False):
    app = make_app(served, hosts=["127.0.0.1"], trust_users=trust_users)
    return TestClient(app, base_url="http://127.0.0.1")


def test_a_conversation_over_http_equals_one_in_python(served):
    web, talk = client(served, trust_users=True), recommender.Conversation(served.model, "user 1")
    reply = web.post("/api/start", json={"opening": "worda, zzz", "user": "user 1"}).json()
    assert reply["understood"][1] == {"words": "zzz", "kind": "unknown", "names": []}
    talk.start("worda")
    steps = {"answer": talk.answer, "undo": talk.undo, "show": talk.show_items, "resume": list}
    for path, step in steps.items():
        reply = web.post(f"/api/{path}", json={"conversation": reply["conversation"]}).json()
        step()
        assert [x["id"] for x in reply["entries"]] == talk.prompt.ids
    assert reply["entries"][0]["has"] == ["worda"]
    picked = {"conversation": reply["conversation"], "yes": talk.prompt.ids[1:2]}
    reply = web.post("/api/answer", json=picked).json()
    assert (reply["kind"], reply["chosen"]["name"]) == ("over", talk.prompt.names[1])
    paths = web.get("/openapi.json").json()["paths"]
    assert set(paths) == {f"/api/{x}" for x in (*steps, "start", "catalogue")}


def test_bad_requests_are_refused_with_their_cause(served):
    web, of_user = client(served), recommender.Conversation(served.model, "user 1").to_json()
    for path, body, cause in [
        ("start", {"opening": 3.5, "liked": "item 1"}, "liked"),
        ("start", {"openning": "worda"}, "openning"),
        ("start", {"opening": "worda " * 100}, "300 characters"),
        ("start", {"opening": "\ud800zzz"}, ""),
        ("start", {"liked": ["item 1"] * 21}, "at most 20"),
        ("start", {"user": "user 1"}, "--trust-users"),
        ("resume", {"conversation": of_user}, "--trust-users"),
        ("answer", {"conversation": "{}"}, "saved conversation"),
    ]:
        headers = {"Content-Type": "application/json"}
        response = web.post(f"/api/{path}", content=json.dumps(body), headers=headers)
        assert (response.status_code, cause in response.json()["detail"]) == (400, True), body
    assert web.post("/api/start", json={"exclude": ["x" * 99] * 3000}).status_code == 413
    assert web.get("/", headers={"Host": "elsewhere.test"}).status_code == 400


def test_a_user_or_a_liked_item_that_the_catalogue_lacks_does_not_stop_a_site(served):
    body = {"user": "joined today", "liked": ["item 1", "12345"]}
    reply = client(served, trust_users=True).post("/api/start", json=body).json()
    assert reply["liked"] == ["<b>Item 1</b>"]
    assert reply["understood"] == [{"words": "12345", "kind": "unknown", "names": []}]


def test_an_address_that_cannot_be_used_is_refused(run, tmp_path):
    for options in ({"host": ""}, {"port": 70_000}):
        with pytest.raises(oc.InputError, match="Try"):
            recommender.serve(run, data=tmp_path, **options)


def test_the_service_takes_up_a_sound_change_and_outlives_a_broken_one(run, tmp_path):
    served = Served(run, Source.of(run, shop(tmp_path), None, None))

    def items_after_two_looks():
        served.refresh()
        served.refresh()
        return client(served).get("/api/catalogue").json()["items"]

    (tmp_path / "items.csv").unlink()
    (tmp_path / "interactions.csv").write_text("half a fi")
    assert items_after_two_looks() == 200
    shop(tmp_path, HELD | {"fresh": {"all"}})
    assert items_after_two_looks() == 201


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="It needs chromium on the PATH.")
def test_a_person_holds_a_conversation_on_the_page(tmp_path):
    from playwright.sync_api import sync_playwright

    command = [Path(sys.executable).with_name("openclaw-jax"), "recommend", "serve"]
    command += [SAMPLES / "run-v2/belief_recommender", "--data", shop(tmp_path)]
    command += ["--host", "127.0.0.1", "--port", "0", "--embeddings", "none", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, sync_playwright() as driver:
        try:
            url = json.loads(server.stdout.readline())["url"]
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            for width in (360, 1200):
                converse(browser.new_page(viewport={"width": width, "height": 700}), url)
        finally:
            server.terminate()


def converse(page, url):
    from playwright.sync_api import expect

    def tap(name, index=0):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("button", name=name, exact=True).nth(index).click()

    errors, said, title = [], page.locator("#said li"), page.locator("#title")
    page.on("pageerror", errors.append)
    page.goto(url)
    page.get_by_label("What are you after?").fill("zzz")
    tap("Start")
    expect(page.get_by_role("alert")).to_contain_text("Nothing in the catalogue matches")
    page.get_by_label("What are you after?").fill(f"{ODD}, zzz")
    tap("Start")
    expect(page.locator("#understood")).to_contain_text(f"as {ODD}. I could not use “zzz”")
    asked = page.locator(".question strong").all_inner_texts()
    tap("Yes")
    tap("Not sure", 1)
    expect(said).to_have_text([f"✓ {ODD}", f"✓ {asked[0]}", f"? {asked[1]}"])
    page.reload()
    expect(said).to_have_count(3)
    tap("Undo")
    expect(page.locator(".question strong")).to_have_text(asked)
    tap("Just show me")
    expect(page.locator(".item small")).to_have_text([f"Has {ODD}"] * 10)
    name = page.locator(".item strong").first.inner_text()
    page.locator(".item").first.click()
    expect(title).to_have_text(f"Enjoy {name}")
    assert (name[:3], page.locator("img, b").count(), errors) == ("<b>", 0, [])
    tap("Start again")
    tap("all")
    expect(said).to_have_text(["✓ all"])
