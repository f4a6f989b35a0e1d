//! Posts from elsewhere, one JSON object a line. They have no author and mention nobody.

use std::io::BufRead;

use anyhow::{Context, bail};
use rusqlite::Connection;
use serde_json::Value;

use super::moderation::REDACTED;
use super::posting::{self, Origin};
use crate::input::draft::{self, PostDraft, Support};
use crate::input::{Fields, credentials};
use crate::problem::{Cause, Result};
use crate::record::Kind;
use crate::store::Sql;
use crate::text;

/// Trackers hold longer text than the commons takes from a participant.
const MAX_LINE: u64 = 8 << 20;
const MAX_TITLE: usize = 4000;

#[derive(Default)]
pub(crate) struct Imported {
    pub(crate) added: u32,
    pub(crate) present: u32,
    /// Where a credential was left out.
    pub(crate) redactions: Vec<String>,
    /// Fields that were in the file and have no place in an imported post.
    pub(crate) unused: std::collections::BTreeSet<String>,
}

/// Run it in one transaction, so that a broken line leaves nothing behind.
pub(crate) fn import(
    db: &Connection,
    mut lines: impl BufRead,
    source: &str,
) -> anyhow::Result<Imported> {
    let mut imported = Imported::default();
    let mut line = Vec::new();
    for number in 1_u64.. {
        line.clear();
        if std::io::Read::take(&mut lines, MAX_LINE + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        add(db, &line, number, source, &mut imported).with_context(|| format!("line {number}"))?;
    }
    Ok(imported)
}

fn add(
    db: &Connection,
    line: &[u8],
    number: u64,
    source: &str,
    imported: &mut Imported,
) -> anyhow::Result<()> {
    if line.len() as u64 > MAX_LINE {
        bail!("it is longer than {} MiB", MAX_LINE >> 20);
    }
    let line = str::from_utf8(line)
        .ok()
        .filter(|line| !line.contains('\0'))
        .context("it is not UTF-8; save the file as UTF-8")?;
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() {
        return Ok(());
    }
    let fields = Fields(serde_json::from_str(line).map_err(|error| {
        let cause = error.to_string().replace("at line 1 column", "at column");
        anyhow::anyhow!(r#"{}; each line must be one object, such as {{"id": "1", "title": "...", "body": "..."}}"#, text::shortened(&cause, 200))
    })?);
    let (id, draft, redactions) = read(&fields)?;
    let known = ["id", "kind", "title", "body", "tags", "reproduction", "evidence", "environment"];
    imported.unused.extend(fields.0.keys().filter(|name| !known.contains(&name.as_str())).cloned());

    match db.value::<Vec<u8>>(
        "SELECT digest FROM posts WHERE source_id = ? AND source = ?",
        [&id, source],
    )? {
        Some(digest) if digest == posting::identity_of(&draft) => imported.present += 1,
        Some(_) => bail!(
            "the id \"{id}\" is already taken by different text, and posts never change; \
             give this line a new id, or name another origin with --source"
        ),
        None => {
            let (seq, _) = posting::insert(
                db,
                &draft,
                &Origin { source: Some((source, &id)), ..Origin::default() },
            )?;
            if !redactions.is_empty() {
                db.run("UPDATE posts SET redacted = 1 WHERE seq = ?", [seq])?;
            }
            imported
                .redactions
                .extend(redactions.iter().map(|what| format!("line {number}: {what}")));
            imported.added += 1;
        }
    }
    Ok(())
}

fn read(fields: &Fields) -> Result<(String, PostDraft, Vec<String>)> {
    let id = match fields.get("id") {
        Some(Value::Number(id)) if !id.is_f64() => id.to_string(),
        _ => fields
            .required("id", 200, "Give each post the id that it has where it comes from.")?
            .to_owned(),
    };
    let kind = fields.word("kind")?.unwrap_or(Kind::Question);
    if !fields.0.contains_key("body") {
        return Err(Cause::Invalid.at(
            "body",
            "`body` is missing.",
            "Add it, as \"\" if the post has none.",
        ));
    }
    fields.required("title", MAX_TITLE, "Give each post a title.")?;

    // The operator cannot ask an old post's author to edit it, so a credential is cut, not refused.
    let mut redactions = Vec::new();
    let mut clean = |name: &str, needed: bool| {
        if needed {
            fields.required(
                name,
                usize::MAX,
                "A finding needs reproduction, evidence and environment.",
            )?;
        }
        let Some(given) = fields.text(name, usize::MAX)? else {
            return Ok::<_, crate::problem::Problem>(None);
        };
        let mut kept = String::new();
        let mut start = 0;
        for found in credentials::find(given) {
            kept.extend([&given[start..found.range.start], REDACTED]);
            start = found.range.end;
            redactions.push(format!("{} in `{name}`", found.what));
        }
        Ok(Some(kept + &given[start..]))
    };
    let finding = kind == Kind::Finding;
    let draft = PostDraft {
        kind,
        title: text::one_line(&clean("title", false)?.unwrap_or_default()),
        body: clean("body", false)?.unwrap_or_default(),
        tags: draft::tags(fields)?,
        reproduction: clean("reproduction", finding)?,
        support: Support {
            evidence: clean("evidence", finding)?,
            environment: clean("environment", finding)?,
            receipt: None,
        },
        answers: None,
        supersedes: None,
    };
    Ok((id, draft, redactions))
}
