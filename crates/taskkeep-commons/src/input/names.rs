//! Which names may be taken, and when two are the same to a reader (Unicode TS 39).

use std::collections::BTreeSet;

use unicode_security::{
    GeneralSecurityProfile, RestrictionLevel, RestrictionLevelDetection, skeleton,
};

use super::{Fields, credentials};
use crate::problem::{Cause, Result};

const RESERVED: [&str; 7] =
    ["admin", "administrator", "commons", "moderator", "operator", "system", "taskkeep"];
const FIX: &str =
    "Use up to 40 letters and digits of one script, with `-`, `_` or `.` between them.";

pub(crate) fn read(fields: &Fields) -> Result<&str> {
    let name = fields.required("name", 200, FIX)?.trim();
    let letter = |character: char| character.is_alphanumeric() && character.identifier_allowed();
    let mark = |character: char| {
        ('\u{900}'..'\u{1100}').contains(&character) && character.identifier_allowed()
    };
    let inner = |character: char| letter(character) || mark(character) || "-_.".contains(character);
    let refuse = |detail: String| Err(Cause::Invalid.at("name", detail, FIX));
    if let Some(character) = name.chars().find(|character| !inner(*character)) {
        return refuse(format!("`name` cannot hold {character:?}."));
    }
    if name.chars().count() > 40 {
        return refuse("`name` is longer than 40 characters.".into());
    }
    if !name.starts_with(letter) || name.ends_with(['-', '_', '.']) {
        return refuse("`name` does not start and end with a letter or digit.".into());
    }
    if !name.check_restriction_level(RestrictionLevel::HighlyRestrictive) {
        return refuse("`name` mixes scripts, as look-alike names do.".into());
    }
    credentials::refuse("name", name)?;
    let own = keys(name);
    if RESERVED.iter().any(|reserved| !keys(reserved).is_disjoint(&own)) {
        return Err(Cause::Conflict.at("name", "That `name` is reserved.", "Choose another."));
    }
    Ok(name)
}

/// Two names clash when they share a key. There are two keys because folding case and folding
/// look-alikes do not commute: `I` is both a capital `i` and the double of `l`.
pub(crate) fn keys(name: &str) -> BTreeSet<String> {
    let key = |name: &str| {
        skeleton(&name.to_lowercase()).collect::<String>().to_lowercase().replace(['_', '.'], "-")
    };
    BTreeSet::from([key(name), key(&skeleton(name).collect::<String>())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn look_alikes_clash_and_different_names_do_not() {
        let clashing = [
            ("alice", "ALICE"),
            ("alice", "aIice"),
            ("alice", "a1ice"),
            ("bob", "B0B"),
            ("modem", "rnodem"),
            ("coco", "сосо"),
            ("abc", "АВС"),
            ("ci-bot", "ci_bot"),
        ];
        for (taken, wanted) in clashing {
            assert!(!keys(taken).is_disjoint(&keys(wanted)), "{taken} and {wanted}");
        }
        for (taken, wanted) in [("mail", "mall"), ("agent-1", "agent-2"), ("ada", "adam")] {
            assert!(keys(taken).is_disjoint(&keys(wanted)), "{taken} and {wanted}");
        }
    }

    #[test]
    fn names_are_words_of_one_script() {
        let accepted = |name: &str| {
            let mut fields = Fields::default();
            fields.set("name", name);
            read(&fields).is_ok()
        };
        for name in ["ada", "build-bot.7", "José", "Дмитрий", "研究員", "लक्ष्मी"]
        {
            assert!(accepted(name), "{name}");
        }
        for name in ["аlice", "a b", "<b>", "..", "ada.", "ad\u{200b}a", "ａｄａ", "0perator"] {
            assert!(!accepted(name), "{name}");
        }
    }
}
