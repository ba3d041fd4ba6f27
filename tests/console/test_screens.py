"""Each screen in Chromium, used as a person would."""

import re
from contextlib import closing

import pytest
from confluent_kafka import Consumer, ShareConsumer
from playwright.sync_api import expect

from tests.support.console import MARKUP, begin_transaction, fill_orders, url_on
from tests.support.registry import Rest, avro, optional
from tests.support.security import ACLS_ON, acl, grant, log_in, password_of
from tests.support.waiting import wait_until
from tests.support.wire import Connection
from tinybroker import Cluster
from tinybroker.client import configs, groups, share_groups

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def _shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_shared):
    _shared.reset()
    return _shared


@pytest.fixture
def visit(cluster, open_page):
    return lambda view="", **options: open_page(url_on(cluster.node(1)) + view, **options)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name, **fields):
    dialog = page.get_by_role("dialog")
    for label, text in fields.items():
        dialog.get_by_label(label.replace("_", " "), exact=True).fill(text)
    press(dialog, name)
    expect(dialog).to_have_count(0)


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def test_the_brokers_own_port_leads_to_screens_that_say_when_they_are_empty(cluster, open_page):
    page = open_page(f"http://{cluster.bootstrap_servers}")
    shows(page, "The one node is up")
    shows(page, "No topics yet")
    expect(page.get_by_role("row", name="Node 1")).to_contain_text("Controller")
    expect(page.get_by_role("link", name="Faults")).to_have_count(0)
    for name, word in [
        ("Topics", "No topics to show"),
        ("Groups", "No groups to show"),
        ("Open transactions", "No transaction is open"),
        ("Schemas", "No schemas to show"),
    ]:
        page.get_by_role("link", name=name).press("Enter")
        shows(page, word)
    page.go_back()
    shows(page, "No transaction is open")
    page.goto(url_on(cluster.node(1)) + "faults")
    shows(page, "Faults are on the supervisor's console")
    page.goto(url_on(cluster.node(1)) + "topic?name=absent")
    shows(page, "'absent' does not exist")


def test_markup_in_records_and_names_stays_text(cluster, visit):
    markup = MARKUP.encode()
    cluster.log("t").append(markup, key=markup, headers={MARKUP: markup})
    groups.commit(cluster._session, MARKUP, {("t", 0): 0})
    page = visit("topic?name=t")
    page.locator("summary").click()
    expect(page.locator(".record-body").get_by_text(MARKUP, exact=True)).to_have_count(4)
    expect(page.locator("main img, main script")).to_have_count(0)
    page.get_by_role("link", name="Groups").click()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    shows(page, "It has no members")
    expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_a_failed_read_is_tried_again_and_an_empty_value_is_named(cluster, visit):
    page = visit("topic?name=late")
    shows(page, "'late' does not exist")
    cluster.log("late").append(b"", key=b"")
    press(page, "Try again")
    expect(page.locator("summary").get_by_text("empty")).to_have_count(2)


def test_a_chart_of_one_sample_stands_at_its_value(visit):
    line = """async () => (await import("./static/parts.js")).chart([[1, 4]], "")
        .querySelector("polyline").points[0].y"""
    assert visit().evaluate(line) < 20


def test_a_leaders_death_is_seen_in_the_picture_and_told_in_the_timeline(open_page):
    with Cluster(nodes=3) as cluster:
        cluster.log("orders").append(b"a")
        old = cluster.leader("orders").id
        page = open_page(cluster.console_url + "faults")
        replica = page.get_by_label(f"Replica on node {old}")
        expect(replica).to_contain_text(re.compile("Leader.*end 1 · high watermark 1"))
        press(page.get_by_role("region", name=f"Node {old}"), "Kill")
        assert cluster.node(old).running
        confirm(page, "Kill")
        expect(replica).to_contain_text(re.compile("Out of sync.*Down.*last seen: end 1"))
        new = cluster.leader("orders").id
        cluster.log("orders").append(b"b")
        expect(page.get_by_label(f"Replica on node {new}")).to_contain_text(
            re.compile("Leader.*end 2 · high watermark 2.*epoch 0.*epoch 1")
        )
        timeline = page.get_by_role("log")
        expect(timeline).to_contain_text(f"Node {new} took over from node {old} as the leader")
        expect(timeline).to_contain_text(f"Node {old} left the in-sync replicas of orders-0")
        press(page, "Heal everything")
        expect(timeline).to_contain_text(re.compile(f"Node {old} caught up|over to node {old}"))
        expect(replica).to_contain_text(re.compile("(In sync|Leader)end 2"))
        page.goto("about:blank")


def test_a_user_sees_and_does_only_what_the_acls_allow(open_page):
    users = {user: password_of(user) for user in ("admin", "alice")}
    with Cluster(users=users, broker_config={"super.users": "User:admin", **ACLS_ON}) as cluster:
        for topic in ("open", "secret"):
            cluster.log(topic).append(f"in {topic}".encode())
        login = {"username": "alice", "password": users["alice"]}
        page = open_page(url_on(cluster.node(1)), http_credentials=login)
        shows(page, "You are not allowed to see this")
        page.get_by_role("link", name="Topics").click()
        shows(page, "No topics to show")
        with Connection(cluster.bootstrap_servers) as admin:
            grant(log_in(admin, "admin"), acl("read", "topic", "open"))
        page.reload()
        expect(page.locator("tbody tr")).to_have_count(1)
        page.get_by_role("link", name="open").click()
        shows(page, "in open")
        press(page, "Delete")
        press(page.get_by_role("dialog"), "Delete")
        expect(page.get_by_role("dialog")).to_contain_text("TOPIC_AUTHORIZATION_FAILED")
        page.goto(url_on(cluster.node(1)) + "topic?name=secret")
        shows(page, "You are not allowed to see this")
        assert len(cluster.records("open")) == 1
        page.goto("about:blank")


@slow
def test_the_focus_does_not_pass_to_another_settings_button_when_rows_move(cluster, visit):
    cluster.create_topic("audit", config={"retention.ms": 86400000})
    page = visit("topics")
    page.get_by_role("link", name="audit").click()
    page.get_by_role("link", name="Settings").click()
    page.get_by_role("button", name="Reset retention.ms").focus()
    configs.alter(cluster._session, "audit", {"max.message.bytes": "5000"})

    other = page.get_by_role("button", name="Reset max.message.bytes")
    expect(other).to_be_visible()
    expect(other).not_to_be_focused(timeout=1)


@slow
def test_a_topic_is_created_configured_grown_purged_and_deleted(cluster, visit):
    page = visit("topics")
    press(page, "Create a topic")
    confirm(page, "Create", Name="audit", Partitions="2", Settings="retention.ms = 86400000")
    shows(page, "No records here")
    press(page, "Send a record")
    confirm(page, "Send", Key="k", Value="hello", Headers="a=b")
    shows(page, "hello")
    (record,) = cluster.records("audit")
    assert (record.key, record.value, record.headers) == (b"k", b"hello", (("a", b"b"),))
    page.get_by_role("link", name="Settings").click()
    press(page, "Change max.message.bytes")
    page.get_by_role("dialog").get_by_role("textbox").fill("5000")
    confirm(page, "Save")
    press(page, "Reset retention.ms")
    confirm(page, "Reset")
    assert configs.overrides(cluster._session, "audit") == {"max.message.bytes": "5000"}
    page.get_by_role("link", name="Partitions").click()
    press(page, "Add partitions")
    confirm(page, "Add", Partitions_in_all="3")
    expect(page.locator("tbody tr")).to_have_count(3)
    press(page, "Purge")
    confirm(page, "Cancel")
    assert len(cluster.records("audit")) == 1
    press(page, "Purge")
    confirm(page, "Purge")
    assert cluster.records("audit") == []
    press(page, "Delete")
    confirm(page, "Delete")
    shows(page, "No topics to show")


@slow
def test_the_list_of_topics_is_paged_and_searched_under_its_own_url(cluster, visit):
    for number in range(30):
        cluster.create_topic(f"topic-{number:02}")
    cluster.log("topic-28").append(bytes(5000))
    page = visit("topics")
    expect(page.locator("tbody tr")).to_have_count(25)
    press(page, "Next")
    expect(page.get_by_role("row", name="topic-28")).to_contain_text("5.1 kB")
    page.get_by_label("Largest first").check()
    expect(page.locator("tbody tr").first).to_contain_text("topic-28")
    page.get_by_label("Search topics").fill("TOPIC-1")
    expect(page.locator("tbody tr")).to_have_count(10)
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(10)


@slow
def test_records_are_decoded_marked_filtered_followed_and_sent_again(cluster, visit):
    pending = fill_orders(cluster)
    page = visit("topic?name=orders&from=oldest")
    rows = page.locator(".record")
    expected = [
        "A-17",
        "plain words",
        "Hexc8 c9",
        "Tombstone",
        'Avro{"id":5}',
        "Aborted",
        "pending",
    ]
    expect(rows).to_contain_text(expected)
    rows.first.click()
    assert '{\n  "id": 12345678901234567890,\n' in rows.first.locator("pre").last.text_content()
    press(page, "Send again")
    confirm(page, "Send", To_topic="payments")
    original, copy = cluster.records("orders")[0], cluster.records("payments")[1]
    assert (copy.key, copy.value, copy.headers) == (original.key, original.value, original.headers)
    pending.abort_transaction()
    page.get_by_label("Value", exact=True).fill("WORDS")
    press(page, "Search")
    expect(rows).to_have_text([re.compile("plain words")])
    press(page, "Follow live")
    shows(page, "New records appear")
    cluster.send("orders", [b"other", b"more words"], partition=1)
    expect(rows).to_have_text([re.compile("more words"), re.compile("plain words")])
    page.goto(url_on(cluster.node(1)) + "topic?name=payments")
    shows(page, 'Protobuf{"card":"visa","cents":7}')


@slow
def test_a_search_shows_its_progress_and_can_be_stopped_and_taken_up(cluster, visit):
    cluster.send("big", [b"needle", *[b"hay"] * 300_000])
    page, held = visit("topics"), []

    def hold_second_steps(route):
        return held.append(route) if "unread" in route.request.post_data else route.continue_()

    page.route("**/api/records", hold_second_steps)
    page.goto(url_on(cluster.node(1)) + "topic?name=big&text=needle")
    shows(page, re.compile(r"Searching: [\d,]+ of 300,001 offsets"))
    press(page, "Stop")
    shows(page, "0 records found")
    page.unroute("**/api/records")
    press(page, "Search on")
    shows(page, "1 record found in 300,001 of 300,001 offsets")


@slow
def test_a_group_shows_members_lag_and_obstacles_and_is_reset_after_a_preview(cluster, visit):
    cluster.send("jobs", [b"x"] * 10)
    groups.commit(cluster._session, "workers", {("jobs", 0): 4})
    producer = begin_transaction(cluster, "importer", "jobs", b"y")
    page = visit()
    expect(page.get_by_role("log")).to_contain_text("Nothing has happened since")
    page.get_by_role("link", name="Groups").first.click()
    page.get_by_role("link", name="Transactions").click()
    expect(page.get_by_role("row", name="importer")).to_contain_text("jobs (0)")
    own = {"group.id": "workers", "client.id": "worker-1", "enable.auto.commit": False}
    with closing(Consumer(cluster.client_config("confluent-kafka") | own)) as consumer:
        consumer.subscribe(["jobs"])
        wait_until(lambda: consumer.poll(0.1), "a record")
        page.get_by_role("link", name="Cluster").click()
        expect(page.get_by_role("log")).to_contain_text("Group workers rebalanced")
        page.get_by_role("link", name="Groups").first.click()
        page.get_by_role("link", name="workers").click()
        shows(page, "An open transaction of transactional.id 'importer' holds")
        expect(page.get_by_role("region", name="Members")).to_contain_text("worker-1jobs (0)")
        expect(page.get_by_role("img", name=re.compile("Lag since .* at most 6"))).to_be_visible()
        press(page, "Reset offsets")
        dialog = page.get_by_role("dialog")
        expect(dialog.locator("td")).to_have_text(["0", "4", "0", "10"])
        press(dialog, "Reset")
        expect(dialog).to_contain_text("stop its consumers first")
    producer.abort_transaction()
    dialog.get_by_label("Move to").select_option("offset")
    dialog.get_by_label("Offset", exact=True).fill("7")
    expect(dialog.locator("td").nth(2)).to_have_text("7")
    assert cluster.committed("workers") == {("jobs", 0): 4}
    confirm(page, "Reset")
    assert cluster.committed("workers") == {("jobs", 0): 7}
    page.get_by_role("link", name="Cluster").click()
    expect(page.get_by_role("log")).to_contain_text("Group workers lost its last member")


@slow
def test_a_share_group_shows_its_readers_and_lag_and_is_reset(cluster, visit):
    cluster.send("jobs", [b"x"] * 10)
    share_groups.start_at(cluster._session, "pool", {("jobs", 0): 4})
    page = visit("groups")
    expect(page.get_by_role("row", name="pool")).to_contain_text("Sharejobs6")
    page.get_by_role("link", name="pool").click()
    expect(page.get_by_role("columnheader", name="Start offset")).to_be_visible()
    press(page, "Reset offsets")
    expect(page.get_by_role("dialog").locator("td")).to_have_text(["0", "4", "0", "10"])
    confirm(page, "Reset")
    assert share_groups.start_offsets(cluster._session, "pool") == {("jobs", 0): 0}
    own = {"group.id": "pool", "client.id": "worker-1"}
    with ShareConsumer(cluster.client_config("confluent-kafka") | own) as consumer:
        consumer.subscribe(["jobs"])
        wait_until(lambda: consumer.poll(0.1), "a record")
        expect(page.get_by_role("region", name="Partitions")).to_contain_text("worker-1")


@slow
def test_a_subject_shows_versions_their_difference_and_the_verdict_on_a_draft(cluster, visit):
    rest = Rest(cluster.schema_registry_url)
    for schema in (avro("id"), avro("id", optional("total"))):
        rest.register("a%2Fb", schema)
    page = visit("schemas")
    page.get_by_role("link", name="a/b").click()
    shows(page, '"name": "total"')
    page.get_by_label("Version", exact=True).select_option("1")
    expect(page.locator("pre")).not_to_contain_text("total")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator("ins", has_text='"total"')).to_be_visible()
    page.get_by_role("link", name="Check a draft").click()
    drafts = {avro("id"): "would take it", avro("new"): "Not compatible", "{": "Not a valid"}
    for draft, verdict in drafts.items():
        page.get_by_label("Draft").fill(draft)
        press(page, "Check")
        shows(page, verdict)
    assert rest("GET", "/subjects/a%2Fb/versions") == [1, 2]


@slow
def test_each_fault_is_a_button_and_the_page_outlives_the_nodes(open_page):
    with Cluster() as cluster:
        page = open_page(cluster.console_url + "faults")
        press(page, "Start with acks=all")
        shows(page, re.compile(r"[1-9]\d* acknowledged"))
        node = page.get_by_role("region", name="Node 1")
        for do, state, undo in [
            ("Pause", "Paused", "Resume"),
            ("Isolate", "Isolated", "Reconnect"),
            ("Fill disk", "Out of disk space", "Free disk"),
        ]:
            press(node, do)
            expect(node).to_contain_text(state)
            press(node, undo)
            expect(node).to_contain_text("Running")
        press(page, "Stop the load")
        shows(page, "Ten records a second")
        cluster.send("old", [b"x"])
        press(page, "Advance the clock")
        confirm(page, "Advance", By="8")
        assert cluster.records("old") == []
        press(node, "Wipe")
        confirm(page, "Wipe")
        page.get_by_role("link", name="Cluster").click()
        shows(page, "No node answers")
        assert not cluster.node(1).data_dir.exists()
        page.goto("about:blank")


@slow
def test_a_page_says_that_its_node_is_gone_and_recovers(cluster, visit):
    page = visit()
    shows(page, "Healthy")
    cluster.node(1).kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    cluster.node(1).restart()
    expect(page.get_by_role("alert")).to_be_empty()
    # The browser itself logs each connection that fails.
    page.errors[:] = [each for each in page.errors if "net::ERR_" not in each]


@slow
def test_a_read_only_console_offers_no_change(open_page):
    with Cluster(broker_config={"console.read.only": True}) as cluster:
        cluster.log("t").append(b"kept")
        page = open_page(cluster.console_url + "topic?name=t")
        shows(page, "kept")
        expect(page.get_by_role("banner")).to_contain_text("Read-only")
        expect(page.locator("main").get_by_role("button")).to_have_text(["Search", "Follow live"])
        page.goto("about:blank")


@slow
def test_every_screen_fits_a_phone_and_labels_its_controls(cluster, visit):
    fill_orders(cluster).abort_transaction()
    groups.commit(cluster._session, "g" * 200, {("orders", 0): 1})
    page = visit(viewport={"width": 400, "height": 800})
    topic, subject = "topic?name=orders&tab=", "subject?name=orders-value&tab="
    views = ["", "topics", topic, f"{topic}partitions", f"{topic}settings", "groups"]
    views += [f"group?id={'g' * 200}", "schemas", subject, f"{subject}compare", f"{subject}draft"]
    unlabelled = "fields => fields.filter(f => !f.labels.length && !f.ariaLabel).length"
    for view in views:
        page.goto(url_on(cluster.node(1)) + view)
        expect(page.locator("main :is(td, summary, pre, textarea)").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, view
        assert page.locator("input, select, textarea").evaluate_all(unlabelled) == 0, view
