//! A2A 0.3, as its schema has it.

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{client::*, rig::*, webhooks::Receiver};

fn old(rig: &Rig) -> Client {
    rig.rpc().with("a2a-version", "")
}

fn old_say(text: &str) -> Value {
    let parts = json!([{"kind": "text", "text": text}]);
    json!({"message": {"kind": "message", "messageId": fresh_id(), "role": "user", "parts": parts}})
}

#[tokio::test]
async fn only_blocking_false_returns_early() {
    let rig = Rig::start().await;
    for (configuration, expected) in [
        (json!(null), "completed"),
        (json!({"acceptedOutputModes": []}), "completed"),
        (json!({"blocking": null}), "completed"),
        (json!({"blocking": true}), "completed"),
        (json!({"blocking": false}), "submitted"),
    ] {
        let mut params = old_say("work");
        params["configuration"] = configuration;
        let task = old(&rig).ok("message/send", params).await;
        assert_eq!((&task["kind"], state(&task)), (&json!("task"), expected));
    }
}

#[tokio::test]
async fn errors_keep_their_own_codes() {
    let rig = Rig::start().await;
    let client = old(&rig);
    let done = client.ok("message/send", old_say("work")).await;
    assert_eq!(client.refusal("tasks/get", json!({"id": "none"})).await.code, -32001);
    assert_eq!(client.refusal("tasks/cancel", id(&done)).await.code, -32002);
    assert_eq!(client.refusal("tasks/resubscribe", id(&done)).await.code, -32004);
    let mut params = old_say("work");
    params["message"]["parts"][0]["data"] = json!({});
    let refusal = client.refusal("message/send", params).await;
    assert!(refusal.code == -32602 && refusal.message.starts_with("message.parts[0]"));
}

#[tokio::test]
async fn a_stated_version_is_held_to_and_an_unstated_one_follows_the_method() {
    let rig = Rig::start().await;
    for (version, method, code) in [
        ("", "GetTask", -32001),
        ("", "tasks/get", -32001),
        ("0.3", "tasks/get", -32001),
        ("0.3", "GetTask", -32601),
        ("1.0", "tasks/get", -32601),
        ("0.2", "tasks/get", -32009),
    ] {
        let client = rig.rpc().with("a2a-version", version);
        assert_eq!(
            client.refusal(method, json!({"id": "none"})).await.code,
            code,
            "{version} {method}"
        );
    }
}

#[tokio::test]
async fn old_rest_and_grpc_are_neither_spoken_nor_on_the_card() {
    let rig = Rig::start().await;
    for binding in [Binding::Rest, Binding::Grpc] {
        let client = rig.client(binding).with("a2a-version", "0.3");
        assert_eq!(
            client.refusal("SendMessage", say("work")).await.reason,
            "VERSION_NOT_SUPPORTED"
        );
    }
    let request = HTTP.post(format!("{}/v1/message:send", rig.url)).json(&say("work"));
    assert_eq!(request.send().await.unwrap().status(), 404);
    let card = get_json(format!("{}/.well-known/agent-card.json", rig.url)).await;
    let interfaces = card["supportedInterfaces"].as_array().unwrap().iter();
    let old: Vec<_> =
        interfaces.filter(|interface| interface["protocolVersion"] == "0.3").collect();
    assert_eq!(
        old,
        [&json!({"url": card["url"], "protocolBinding": "JSONRPC", "protocolVersion": "0.3"})]
    );
    assert_eq!(card.get("additionalInterfaces"), None);
}

#[tokio::test]
async fn a_task_crosses_versions_both_ways() {
    let rig = Rig::start().await;
    let old_parts = json!([
        {"kind": "text", "text": "t", "metadata": {"n": 1}},
        {"kind": "file", "file": {"bytes": "/+8A", "name": "a.bin", "mimeType": "image/png"}},
        {"kind": "file", "file": {"uri": "https://files.example/a"}},
        {"kind": "data", "data": {"value": 1}},
        {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": true}},
    ]);
    let new_parts = json!([
        {"text": "t", "metadata": {"n": 1}},
        {"raw": "/+8A", "filename": "a.bin", "mediaType": "image/png"},
        {"url": "https://files.example/a"},
        {"data": {"value": 1}},
        {"data": [1]},
    ]);
    let echoing = |mut params: Value, task: &Value, parts: &Value| {
        params["message"]["taskId"] = task["id"].clone();
        params["message"]["parts"]
            .as_array_mut()
            .unwrap()
            .extend(parts.as_array().unwrap().clone());
        params
    };
    let asked_old = old(&rig).ok("message/send", old_say("ask")).await;
    assert_eq!(state(&asked_old), "input-required");
    assert_eq!(asked_old["status"]["message"]["role"], "agent");
    rig.rpc().task(echoing(say("echo"), &asked_old, &new_parts)).await;
    let asked_new = rig.rpc().task(say("ask")).await;
    old(&rig).ok("message/send", echoing(old_say("echo"), &asked_new, &old_parts)).await;
    for task in [asked_old, asked_new] {
        assert_eq!(old(&rig).ok("tasks/get", id(&task)).await["artifacts"][0]["parts"], old_parts);
        assert_eq!(rig.rpc().ok("GetTask", id(&task)).await["artifacts"][0]["parts"], new_parts);
    }
}

#[tokio::test]
async fn the_last_event_of_a_stream_is_final() {
    let rig = Rig::start().await;
    let events = old(&rig).stream("message/stream", old_say("count 1")).await.unwrap();
    let kinds: Vec<_> =
        soon(events.map(|(_, event)| json!([event["kind"], event["final"]])).collect()).await;
    let expected = json!([
        ["task", null],
        ["status-update", false],
        ["artifact-update", null],
        ["status-update", true]
    ]);
    assert_eq!(json!(kinds), expected);
}

#[tokio::test]
async fn an_old_webhook_gets_whole_old_tasks_after_a_restart_too() {
    let (rig, receiver) =
        (Setup::new().allowing_loopback_webhooks().start().await, Receiver::start().await);
    let authentication = json!({"schemes": ["Bearer"], "credentials": "pass"});
    let hook =
        json!({"id": "h", "url": receiver.url, "token": "tok", "authentication": authentication});
    let mut params = old_say("ask");
    params["configuration"] = json!({"pushNotificationConfig": hook});
    let task = old(&rig).ok("message/send", params).await;
    let rig = rig.restart().await;
    rig.rpc().task(answer(&task, "count 50")).await;

    let calls = receiver.until(|body| state(body) == "completed").await;
    let mut states: Vec<_> = calls.iter().map(|call| state(&call.body)).collect();
    states.dedup();
    assert_eq!(states[0], "submitted");
    assert!(states.ends_with(&["input-required", "working", "completed"]), "{states:?}");
    assert!(calls.len() < 20, "chunks make no calls");
    let last = calls.last().unwrap();
    assert_eq!(last.body, old(&rig).ok("tasks/get", id(&task)).await);
    assert_eq!(last.headers["content-type"], "application/json");
    assert_eq!(last.headers["authorization"], "Bearer pass");

    let shown = json!({"id": "h", "url": receiver.url, "authentication": {"schemes": ["Bearer"]}});
    let shown = json!({"taskId": task["id"], "pushNotificationConfig": shown});
    let named = json!({"id": task["id"], "pushNotificationConfigId": "h"});
    let call = async |verb: &str, params| {
        old(&rig).ok(&format!("tasks/pushNotificationConfig/{verb}"), params).await
    };
    assert_eq!(
        call("set", json!({"taskId": task["id"], "pushNotificationConfig": hook})).await,
        shown
    );
    assert_eq!(call("get", id(&task)).await, shown);
    assert_eq!(call("get", named.clone()).await, shown);
    assert_eq!(call("list", id(&task)).await, json!([shown]));
    assert_eq!(call("delete", named).await, Value::Null);
    assert_eq!(call("list", id(&task)).await, json!([]));
}
