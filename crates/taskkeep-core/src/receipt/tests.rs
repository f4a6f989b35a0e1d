use super::*;

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

fn task(data: &str) -> Task {
    let json = format!(
        r#"{{"id": "t1", "status": {{"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-02T03:04:05Z"}},
            "history": [{{"messageId": "m1", "role": "ROLE_USER", "parts": [{{"text": "private input"}}]}}],
            "artifacts": [{{"artifactId": "a", "parts": [{{"data": {data}}}]}}]}}"#
    );
    serde_json::from_str(&json).unwrap()
}

fn receipt(data: &str) -> Receipt {
    Receipt::of("counter", &task(data), Timestamp::from_micros(0)).unwrap()
}

#[test]
fn a_signed_receipt_verifies_and_holds_no_content() {
    let receipt = receipt(r#""private output""#);
    assert_eq!(verify(&receipt.sign(&key(1))), Ok((receipt.clone(), Jwk::of(&key(1)).kid)));
    let claims = serde_json::to_string(&receipt).unwrap();
    assert!(
        claims.contains(r#""state":"TASK_STATE_COMPLETED""#) && !claims.contains("private"),
        "{claims}"
    );
}

#[test]
fn the_key_id_is_the_thumbprint_of_rfc_8037() {
    let jwk = Jwk::from_encoded("11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo".into());
    assert_eq!(jwk.kid, "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
}

#[test]
fn digests_are_of_canonical_json() {
    // Keys sort by UTF-16 code unit, so the emoji comes before U+FB33.
    let receipt =
        receipt(r#"{"\ufb33": 4.50, "😀": [1E30, 2e-3, -0.0, true, null], "a": "\u00e9\n"}"#);
    let canonical = "{\"artifactId\":\"a\",\"parts\":[{\"data\":{\"a\":\"é\\n\",\"😀\":[1e+30,0.002,0,true,null],\"\u{fb33}\":4.5}}]}";
    assert_eq!(receipt.artifacts[0].sha256, hex::encode(sha256(canonical.as_bytes())));
    assert_eq!(receipt.artifacts[0].exact_sha256, None);
}

#[test]
fn numbers_that_round_alike_do_not_check_alike() {
    let pairs = [
        ("9007199254740992", "9007199254740993"),
        ("12345678901234567890123", "12345678901234567890124"),
        ("0.1", "0.10000000000000000001"),
        ("1e400", "2e400"),
        ("[1e400]", "[null]"),
        ("0", "1e-400"),
    ];
    for (signed, other) in pairs {
        assert_eq!(receipt(signed).artifacts[0].sha256, receipt(other).artifacts[0].sha256);
        assert_eq!(receipt(signed).check(&task(signed)), Ok(()));
        for (signed, other) in [(signed, other), (other, signed)] {
            assert_eq!(
                receipt(signed).check(&task(other)),
                Err(ReceiptError::Mismatch(r#"the artifact "a""#.into()))
            );
        }
    }
    assert_eq!(receipt("9007199254740993").check(&task("900719925474099.30e1")), Ok(()));
}

#[test]
fn any_change_to_the_task_is_named() {
    type Change = fn(&mut Task);
    let changes: [(&str, Change); 5] = [
        ("its id", |task| task.id.push('x')),
        ("its state", |task| task.status.state = TaskState::Failed),
        ("the time", |task| task.status.timestamp = Some(Timestamp::from_micros(1))),
        ("its input", |task| task.history[0].parts.clear()),
        ("the number of artifacts", |task| task.artifacts.clear()),
    ];
    for (named, change) in changes {
        let mut changed = task("1");
        change(&mut changed);
        let error = receipt("1").check(&changed).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn a_task_that_has_not_ended_has_none() {
    let mut working = task("1");
    working.status.state = TaskState::Working;
    let refused = ReceiptError::NotTerminal(TaskState::Working);
    assert_eq!(Receipt::of("counter", &working, Timestamp::default()).unwrap_err(), refused);
    let claimed = Receipt { state: TaskState::Working, ..receipt("1") };
    assert_eq!(verify(&claimed.sign(&key(1))).unwrap_err(), refused);
}

#[test]
fn changed_parts_and_borrowed_key_ids_are_refused() {
    let (ours, theirs) = (receipt("1").sign(&key(1)), receipt("2").sign(&key(2)));
    for swapped in 0..3 {
        let mut parts: Vec<_> = ours.split('.').collect();
        parts[swapped] = theirs.split('.').nth(swapped).unwrap();
        assert_eq!(verify(&parts.join(".")), Err(ReceiptError::BadSignature));
    }
    let (own, borrowed) = (Jwk::of(&key(2)).kid, Jwk::of(&key(1)).kid);
    for (alg, typ, kid) in
        [(ALGORITHM, TYPE, &borrowed), ("none", TYPE, &own), (ALGORITHM, "JWT", &own)]
    {
        let header = Header {
            alg: alg.into(),
            typ: typ.into(),
            kid: kid.clone(),
            jwk: Jwk::of(&key(2)),
            crit: None,
        };
        let signed = format!(
            "{}.{}",
            URL_SAFE_NO_PAD.encode(to_json(&header)),
            theirs.split('.').nth(1).unwrap()
        );
        let jws = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key(2).sign(signed.as_bytes())));
        assert!(matches!(verify(&jws), Err(ReceiptError::Malformed(_))), "{alg} {typ}");
    }
}
