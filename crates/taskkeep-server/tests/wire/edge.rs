//! The safe defaults, TLS, CORS and time-outs.

use std::time::Duration;

use serde_json::json;
use taskkeep_server::{Config, Tls, bind};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{agent::release, client::*, rig::*};

async fn refusal_to_bind(address: &str, config: &Config) -> String {
    bind(address, config).await.err().unwrap().to_string()
}

#[tokio::test]
async fn an_open_address_needs_authentication_and_a_bad_one_is_explained() {
    let local = Config::default();
    assert!(refusal_to_bind("0.0.0.0:0", &local).await.contains("auth.anonymous"));
    assert!(refusal_to_bind("8420", &local).await.contains("127.0.0.1:8420"));
    let taken = bind("127.0.0.1:0", &local).await.unwrap();
    assert!(refusal_to_bind(&taken.local_addr().to_string(), &local).await.contains("in use"));
}

#[tokio::test]
async fn a_web_page_cannot_drive_a_local_server() {
    let rig = Rig::start().await;
    let own_origin = rig.url.clone();
    for (header, value, status) in [
        ("host", "rebound.example", 403),
        ("host", "localhost.rebound.example:80", 403),
        ("origin", "https://page.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("content-type", "text/plain", 415),
        ("content-type", "text/plain; x=application/json", 415),
        ("content-type", "application/x-www-form-urlencoded", 415),
        ("content-type", "application/a2a+json; charset=utf-8", 200),
        ("host", "[::1]:8420", 200),
        ("origin", &own_origin, 200),
    ] {
        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": say("work")});
        for (path, body) in [("", call), ("message:send", say("work"))] {
            let request = HTTP.post(format!("{}/{path}", rig.url)).header(header, value);
            assert_eq!(request.json(&body).send().await.unwrap().status(), status, "{value}");
        }
    }
    assert_eq!(rig.rpc().ok("ListTasks", json!({})).await["totalSize"], 6);
    let card = HTTP.get(format!("{}/.well-known/agent-card.json", rig.url));
    assert_eq!(card.header("host", "rebound.example").send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn an_anonymous_server_answers_to_the_names_that_no_outsider_controls() {
    let mut setup = Setup::new();
    setup.config.auth.anonymous = true;
    setup.config.auth.hosts = vec!["agents.internal".into()];
    let rig = setup.start().await;
    for (host, status) in [
        ("192.0.2.1:8420", 200),
        ("taskkeep", 200),
        ("Agents.internal:80", 200),
        ("rebound.example", 403),
    ] {
        let request = HTTP.get(format!("{}/tasks", rig.url)).header("host", host);
        assert_eq!(request.send().await.unwrap().status(), status, "{host}");
    }
}

#[tokio::test]
async fn only_listed_origins_pass_cors() {
    let mut setup = Setup::new();
    setup.config.cors.origins = vec!["https://App.example:443/".parse().unwrap()];
    let rig = setup.start().await;
    for (origin, listed) in [("https://app.example", true), ("https://page.example", false)] {
        let preflight = HTTP.request(reqwest::Method::OPTIONS, &rig.url);
        let preflight = preflight.header("access-control-request-method", "POST");
        let call = HTTP.post(format!("{}/message:send", rig.url)).json(&say("hello"));
        let preflight = preflight.header("origin", origin).send().await.unwrap();
        let call = call.header("origin", origin).send().await.unwrap();
        assert_eq!(call.status().is_success(), listed);
        for response in [preflight, call] {
            assert_eq!(response.headers().contains_key("access-control-allow-origin"), listed);
        }
    }
}

#[tokio::test]
async fn unsafe_settings_refuse_to_start() {
    type Spoil = fn(&mut Config);
    let cases: [(Spoil, &str); 5] = [
        (|config| config.auth.keys[0].owner.clear(), "owner"),
        (|config| config.auth.keys[0].sha256 = config.auth.keys[1].sha256, "same sha256"),
        (
            |config| drop(config.extended_cards.insert("nobody".into(), Default::default())),
            "no such agent",
        ),
        (
            |config| {
                config.auth.keys.clear();
                config.cors.origins = vec!["*".parse().unwrap()];
            },
            "any web page",
        ),
        (
            |config| {
                let jwt =
                    json!({"issuer": "i", "audience": "a", "jwks_url": "ftp://127.0.0.1/keys"});
                config.auth.jwt = serde_json::from_value(jwt).unwrap();
            },
            "https://",
        ),
    ];
    let setup = Setup::with_keys();
    let engine = setup.engine().await;
    for (spoil, expected) in cases {
        let mut config = setup.config.clone();
        spoil(&mut config);
        let error = taskkeep_server::router(engine.clone(), &config).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn tls_serves_both_versions_of_http_from_files_saved_on_windows() {
    let mut setup = Setup::new();
    let Tls { cert, key } = setup.tls_files();
    let other_key = setup.save("other.pem", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    for (cert, key, expected) in [
        (&key, &key, "tls.cert"),
        (&cert, &cert, "tls.key"),
        (&cert, &other_key, "not a usable key"),
    ] {
        setup.config.tls = Some(Tls { cert: cert.clone(), key: key.clone() });
        assert!(refusal_to_bind("127.0.0.1:0", &setup.config).await.contains(expected));
    }
    setup.config.tls = Some(Tls { cert, key });
    let rig = setup.start().await;
    for (client, version) in
        [(http(), reqwest::Version::HTTP_2), (http().http1_only(), reqwest::Version::HTTP_11)]
    {
        let request =
            client.build().unwrap().get(format!("{}/.well-known/agent-card.json", rig.url));
        let response = soon(request.send()).await.unwrap();
        assert_eq!(response.version(), version);
        let card: serde_json::Value = response.json().await.unwrap();
        assert_eq!(card["url"], format!("https://{}/", rig.address()));
    }
}

#[tokio::test]
async fn stalled_connections_are_closed_and_a_long_wait_is_not() {
    let mut setup = Setup::new();
    setup.config.limits.header_timeout = Duration::from_secs(2);
    setup.config.limits.idle_timeout = Duration::from_secs(2);
    let rig = setup.start().await;
    let until_closed = async |sent: &str| {
        let mut stream = TcpStream::connect(rig.address()).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        let mut reply = Vec::new();
        let _ = soon(stream.read_to_end(&mut reply)).await;
        String::from_utf8_lossy(&reply).into_owned()
    };
    let stalls = async {
        let (.., idle, no_body) = tokio::join!(
            until_closed(""),
            until_closed("POST / HTTP/1.1\r\nhost: loc"),
            until_closed("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
            until_closed("GET /healthz HTTP/1.1\r\n\r\nGET /hea"),
            until_closed("GET /healthz HTTP/1.1\r\n\r\n"),
            until_closed(
                "POST / HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{"
            ),
        );
        assert!(idle.starts_with("HTTP/1.1 200") && no_body.starts_with("HTTP/1.1 408"));
        release("stalls");
    };
    let client = rig.rpc();
    let (task, ()) = tokio::join!(client.task(say("hold stalls")), stalls);
    assert_eq!(output(&task), "beforeafter");
}

#[tokio::test]
async fn a_reader_that_has_stopped_loses_its_stream() {
    let mut setup = Setup::new();
    setup.config.limits.open_streams = 1.try_into().unwrap();
    setup.config.limits.idle_timeout = Duration::from_secs(2);
    let rig = setup.start().await;
    let task = rig.rpc().task(say(&format!("ask {}", "x".repeat(12 << 20)))).await;
    let mut stream = TcpStream::connect(rig.address()).await.unwrap();
    let request = format!("GET /tasks/{}:subscribe HTTP/1.1\r\n\r\n", task["id"].as_str().unwrap());
    stream.write_all(request.as_bytes()).await.unwrap();
    soon(stream.read_u8()).await.unwrap();
    assert_eq!(rig.rpc().refusal("SendMessage", say("work")).await.reason, "RESOURCE_EXHAUSTED");
    eventually(async || rig.rpc().call("SendMessage", say("work")).await.ok()).await;
}
