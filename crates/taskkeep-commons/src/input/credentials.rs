//! Finds what looks like a live credential. A post is public and immutable, so a false alarm,
//! which costs one edit, is the cheaper mistake.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::problem::{Cause, Result};
use crate::text::pattern;

/// Formats that their issuers made recognisable.
const ISSUED: [(&str, &str); 15] = [
    ("a taskkeep key", r"\btk_[\w-]{43}"),
    ("a commons token or recovery code", r"tk[cr]_[0-9a-f]{48}"),
    ("an AWS access key", r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"),
    ("a GitHub token", r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,})"),
    ("a GitLab token", r"\bglpat-[\w-]{20,}"),
    ("a Slack token", r"\bxox[abeprs]-[0-9]{6,}-[\w-]{10,}"),
    ("a Slack webhook", r"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}"),
    ("a Stripe key", r"\b[sr]k_live_[A-Za-z0-9]{16,}"),
    (
        "a model provider's key",
        r"\bsk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{24,}|[A-Za-z0-9]{32,})",
    ),
    ("a Google API key", r"\bAIza[\w-]{35}"),
    ("a Hugging Face token", r"\bhf_[A-Za-z0-9]{30,}"),
    ("an npm token", r"\bnpm_[A-Za-z0-9]{36}"),
    ("a PyPI token", r"\bpypi-AgE[\w-]{40,}"),
    ("a JSON Web Token", r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
    (
        "a private key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s|\\n|[\w-]+: [\w,. -]+)*[A-Za-z0-9+/]{16}[A-Za-z0-9+/=\s\\]*",
    ),
];

/// Places where a secret goes. The captured value must also look like one.
const PLACED: [(&str, &str); 3] = [
    ("a password in a URL", r"://[\w.%+-]*:([\w.%+!~*=^&-]{8,})@"),
    ("an Authorization header", r"(?i)\b(?:bearer|authorization: *basic) +([\w.~+/=-]{20,})"),
    (
        "a secret's value",
        r#"(?i)(?:secret|password|passwd|token|(?:api|access|account|secret)[_.-]?key)["']? *[:=] *["']?([\w+/=-]{20,})"#,
    ),
];

pub(crate) struct Found {
    pub(crate) what: &'static str,
    pub(crate) range: Range<usize>,
}

/// In order of position, without overlaps.
pub(crate) fn find(text: &str) -> Vec<Found> {
    static PATTERNS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
        ISSUED
            .iter()
            .chain(&PLACED)
            .map(|(what, source)| (*what, pattern(&format!("(?-u){source}"))))
            .collect()
    });
    let mut all = Vec::new();
    for (what, regex) in PATTERNS.iter() {
        for found in regex.captures_iter(text) {
            let secret = match found.get(1) {
                Some(value) => Some(value).filter(|value| looks_secret(value.as_str())),
                // A receipt has the shape of a JWT, but grants nothing.
                None => found
                    .get(0)
                    .filter(|whole| taskkeep_core::receipt::verify(whole.as_str()).is_err()),
            };
            all.extend(secret.map(|secret| Found { what, range: secret.range() }));
        }
    }
    all.sort_by_key(|found| found.range.start);
    all.dedup_by(|later, earlier| {
        let overlaps = later.range.start < earlier.range.end;
        if overlaps {
            earlier.range.end = earlier.range.end.max(later.range.end);
        }
        overlaps
    });
    all
}

fn looks_secret(value: &str) -> bool {
    let lower = value.to_lowercase();
    let placeholder =
        ["example", "your", "redacted", "placeholder", "changeme", "password", "xxxx"];
    !placeholder.iter().any(|word| lower.contains(word))
        && !value.starts_with('/')
        && value.contains(|character: char| character.is_ascii_digit())
        && value.contains(|character: char| character.is_ascii_alphabetic())
}

/// Names the place, and never repeats the secret.
pub(crate) fn refuse(field: &str, text: &str) -> Result<()> {
    let Some(found) = find(text).into_iter().next() else {
        return Ok(());
    };
    let before = &text[..found.range.start];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
    Err(Cause::Credential.at(
        field,
        format!("`{field}` holds what looks like a live credential ({}) at line {line}, column {column}.", found.what),
        "Replace it with a placeholder such as <redacted>. Nothing was stored.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_refused_by_place_and_not_repeated() {
        let random = "q7Zp2LmX9vR4tB8nK1cW5yH3jD6fG0sAeU4i";
        let secrets = [
            format!("ghp_{random}"),
            format!("AKIA{}", random[..16].to_uppercase()),
            format!("sk-ant-api03-{random}"),
            format!("postgres://app:{random}@db/app"),
            format!("Authorization: Bearer {random}"),
            format!("AWS_SECRET_ACCESS_KEY={random}"),
            format!("-----BEGIN RSA {} KEY-----\n{random}", "PRIVATE"),
            format!("eyJ{random}.eyJ{random}.{random}"),
        ];
        for secret in secrets {
            let problem = refuse("body", &format!("first\né {secret}")).unwrap_err();
            assert!(problem.detail.contains("line 2"), "{problem}");
            assert!(!problem.to_string().contains(random));
        }
    }

    #[test]
    fn talk_about_credentials_is_accepted() {
        for text in [
            "Authorization: Bearer $TOKEN",
            "postgres://user:password@localhost:5432/db and postgres://postgres:postgres@db",
            "api_key = YOUR_API_KEY_GOES_HERE_123",
            "token = tokenizer.encode_with_offsets(text)",
            "the file must start with -----BEGIN PRIVATE KEY----- and end likewise",
            "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, task-runner-with-a-very-long-name-2",
            "DB_PASSWORD=/run/secrets/postgres15_admin",
        ] {
            assert!(find(text).is_empty(), "{text}");
        }
    }
}
