use proptest::prelude::*;
use serde_json::Value;
use taskkeep_core::{
    Count, Json, Metadata, Timestamp, from_json,
    model::{
        Artifact, Content, Message, Part, Role, SendMessageRequest, Task, TaskState, TaskStatus,
    },
    to_json,
};

use crate::seeded;

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter)
}

/// JSON as text, with white space, and with numbers that no float holds.
fn json_text() -> impl Strategy<Value = String> {
    let number = r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,2})?";
    let leaf = prop_oneof![number, "true|false|null", text().prop_map(|text| to_json(&text))];
    leaf.prop_recursive(4, 16, 4, |inner| {
        let member = (text(), inner.clone())
            .prop_map(|(key, value)| format!("{} :\t{value}", to_json(&key)));
        prop_oneof![
            prop::collection::vec(inner, 0..4)
                .prop_map(|items| format!("[ {} ]", items.join(",\r\n"))),
            prop::collection::vec(member, 0..4)
                .prop_map(|members| format!("{{\n{}\n}}", members.join(" , "))),
        ]
    })
}

fn json() -> impl Strategy<Value = Json> {
    json_text().prop_map(|text| from_json(&text).unwrap())
}

fn metadata() -> impl Strategy<Value = Metadata> {
    prop::collection::btree_map(text(), json(), 0..2)
}

fn parts() -> impl Strategy<Value = Vec<Part>> {
    let content = prop_oneof![
        text().prop_map(Content::Text),
        text().prop_map(Content::Url),
        any::<Vec<u8>>().prop_map(|bytes| Content::Raw(bytes.into())),
        json().prop_map(Content::Data),
    ];
    let part = (content, metadata(), text(), text());
    prop::collection::vec(
        part.prop_map(|(content, metadata, filename, media_type)| Part {
            content,
            metadata,
            filename,
            media_type,
        }),
        1..3,
    )
}

prop_compose! {
    fn task()(ids in [text(), text(), text()], parts in [parts(), parts()], metadata in metadata(), state in 0..8usize, micros in 0..1i64 << 55) -> Task {
        let ([id, context_id, name], [said, made]) = (ids, parts);
        let message = Message { message_id: name.clone(), role: Role::Agent, parts: said, reference_task_ids: vec![id.clone()], ..Message::default() };
        Task {
            id,
            context_id: format!("c{context_id}"),
            status: TaskStatus { state: TaskState::ALL[state], message: Some(message.clone()), timestamp: Some(Timestamp::from_micros(micros)) },
            artifacts: vec![Artifact { artifact_id: "a".into(), name, parts: made, metadata, ..Artifact::default() }],
            history: vec![message],
            metadata: Metadata::new(),
        }
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 200, ..seeded() })]

    #[test]
    fn a_task_survives_the_round_trip_on_one_line(task in task()) {
        let json = to_json(&task);
        prop_assert!(!json.contains(['\n', '\r']));
        prop_assert_eq!(from_json::<Task>(&json).unwrap(), task);
    }

    #[test]
    fn the_official_types_read_what_is_written(task in task()) {
        let theirs: a2a::Task = serde_json::from_str(&to_json(&task)).unwrap();
        let back: Task = from_json(&serde_json::to_string(&theirs).unwrap()).unwrap();
        let outline = |task: &Task| (task.id.clone(), task.status.state, task.status.timestamp, task.artifacts[0].text(), task.history[0].text());
        prop_assert_eq!(outline(&back), outline(&task));
    }

    #[test]
    fn the_canonical_form_is_the_same_value(data in json()) {
        let message = Message { parts: vec![Part::data(data)], ..Message::default() };
        let value = |json: String| serde_json::from_str::<Value>(&json).unwrap();
        prop_assert_eq!(value(message.canonical_json()), value(to_json(&message)));
    }

    #[test]
    fn users_json_loses_only_its_white_space(text in json_text()) {
        let json: Json = from_json(&text).unwrap();
        prop_assert_eq!(json.parse::<Value>().unwrap(), serde_json::from_str::<Value>(&text).unwrap());
        prop_assert_eq!(json.text().replace(' ', ""), text.replace([' ', '\t', '\r', '\n'], ""));
    }
}

#[test]
fn every_spelling_that_protojson_allows_is_read() {
    let loose = r#"{"extra": [1], "metadata": null, "configuration": {"history_length": "2", "return_immediately": true},
        "message": {"message_id": "m", "task_id": "t", "contextId": null, "role": 1, "parts": [
            {"raw": "-_8", "media_type": "a/b", "text": null, "data": null}, {"raw": "+/8="}, {"data": null, "kind": "data"}]}}"#;
    let request: SendMessageRequest = from_json(loose).unwrap();
    assert_eq!(request.configuration.history_length, Some(Count(2)));
    assert_eq!(
        to_json(&request.message),
        r#"{"messageId":"m","taskId":"t","role":"ROLE_USER","parts":[{"raw":"+/8=","mediaType":"a/b"},{"raw":"+/8="},{"data":null}]}"#
    );
}

#[test]
fn an_error_names_the_field() {
    let in_part = |part: &str| format!(r#"{{"message": {{"parts": [{{"text": ""}}, {part}]}}}}"#);
    let deep = format!(r#"{{"data": {}{}}}"#, "[".repeat(65), "]".repeat(65));
    let cases = [
        (r#"{"message": []}"#.into(), "message: invalid type: sequence, expected an object"),
        (
            r#"{"message": {"role": "user"}}"#.into(),
            r#"message.role: invalid value: string "user", expected one of ROLE_USER, ROLE_AGENT"#,
        ),
        (
            r#"{"configuration": {"historyLength": -1}}"#.into(),
            "configuration.historyLength: invalid value",
        ),
        (in_part("{}"), "message.parts[1]: a part needs one of"),
        (in_part(r#"{"text": "", "url": ""}"#), "message.parts[1]: a part holds only one of"),
        (in_part(r#"{"raw": "*"}"#), "message.parts[1].raw: not base64"),
        (
            in_part(r#"{"data": "\ud800"}"#),
            "message.parts[1].data: a string holds half a surrogate pair",
        ),
        (in_part(&deep), "message.parts[1].data: nested deeper than the limit of 64"),
        (in_part(&format!(r#""{}""#, "é".repeat(9999))), "message.parts[1]: invalid type: string"),
    ];
    for (json, expected) in cases {
        let error = from_json::<SendMessageRequest>(&json).unwrap_err().message;
        assert!(error.starts_with(expected) && error.len() < 300, "{error}");
    }
}

#[test]
fn the_canonical_form_ignores_spelling_and_nothing_else() {
    let canonical = |data: &str| {
        from_json::<Message>(&format!(r#"{{"parts": [{{"data": {data}}}]}}"#))
            .unwrap()
            .canonical_json()
    };
    assert_eq!(
        canonical(r#"{"b": [{"y": 1, "x": "\u00e9"}], "a": 1}"#),
        canonical(r#"{"a":1,"b":[{"x":"é","y":1}]}"#)
    );
    assert_ne!(canonical("9007199254740993"), canonical("9007199254740992"));
    assert_ne!(canonical("[1, 2]"), canonical("[2, 1]"));
}

#[test]
fn debug_hides_a_webhooks_secrets() {
    let json = r#"{"configuration": {"taskPushNotificationConfig": {"token": "hunter2", "authentication": {"credentials": "hunter2"}}}}"#;
    assert!(!format!("{:?}", from_json::<SendMessageRequest>(json).unwrap()).contains("hunter2"));
}
