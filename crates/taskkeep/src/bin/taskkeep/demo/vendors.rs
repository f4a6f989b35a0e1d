//! A hybrid agent that compares vendors, over records that the client attaches as JSON.
//!
//! It settles the scope in plain Messages, and makes a task only once there is work to do.

use serde::{Deserialize, Serialize};
use taskkeep::{
    AgentError, AgentSpec, Artifact, Content, Ending, Json, Message, Metadata, Part, Style, Turn,
    model::Role,
};

/// The agent's policy: it compares companies, never the people in them.
const PERSONAL: [&str; 6] = ["ethnicity", "gender", "health", "personal", "religion", "salaries"];

pub(super) fn spec() -> AgentSpec {
    AgentSpec::new("vendors", compare)
        .style(Style::Hybrid)
        .description("Compares vendors, over records that you attach as JSON")
}

#[derive(Clone, Serialize, Deserialize)]
struct Vendor {
    name: String,
    facts: Metadata,
}

/// The checkpoint while the agent asks, and then the artifact that a follow-up builds on.
#[derive(Default, Serialize, Deserialize)]
struct Comparison {
    criteria: Vec<String>,
    vendors: Vec<Vendor>,
    /// For each ambiguous name, the vendors that it may mean.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    undecided: Vec<Vec<Vendor>>,
}

async fn compare(turn: Turn) -> Result<Ending, AgentError> {
    let said = words(&turn.text());
    if let Some(word) = PERSONAL.iter().find(|word| mentions(&said, word)) {
        return Ok(Ending::reject(format!(
            "I compare companies, not people, so I will not look into \"{word}\"."
        )));
    }
    let comparison = if let Some(mut comparison) = turn.restore::<Comparison>()? {
        comparison.settle(&said);
        comparison
    } else if let Some(id) = turn.message.reference_task_ids.first() {
        let earlier = turn.read_task(id).await?;
        let artifact = earlier.as_ref().and_then(|task| task.artifact("comparison"));
        let Some(Content::Data(data)) = artifact.map(|artifact| &artifact.parts[0].content) else {
            return Ok(Ending::reply("That task has no comparison to build on."));
        };
        let mut comparison: Comparison = data.parse()?;
        if !comparison.add_criteria(&said) {
            return Ok(Ending::reply(format!(
                "What should I add? The records have {}.",
                fields(&comparison.vendors).join(", ")
            )));
        }
        comparison
    } else {
        let mut asked = turn.read_context().await?.messages;
        asked.retain(|message| message.role == Role::User);
        asked.push(turn.message.clone());
        match scope(&asked) {
            Ok(comparison) => comparison,
            Err(ending) => return Ok(ending),
        }
    };

    turn.status(format!("Comparing on {}", comparison.criteria.join(", "))).await?;
    if let Some(candidates) = comparison.undecided.first() {
        let names: Vec<&str> = candidates.iter().map(|vendor| vendor.name.as_str()).collect();
        return Ok(
            Ending::ask(format!("Do you mean {}?", names.join(" or "))).checkpoint(&comparison)?
        );
    }
    let table = Part { media_type: "text/markdown".into(), ..Part::text(comparison.table()) };
    turn.artifact(Artifact::new("table", table)).await?;
    turn.artifact(Artifact::new("comparison", Part::data(Json::new(&comparison)?))).await?;
    Ok(Ending::complete())
}

/// What the client has asked for so far, or the ending that says what is missing or broken.
fn scope(asked: &[Message]) -> Result<Comparison, Ending> {
    let attached =
        asked.iter().flat_map(|message| &message.parts).rev().find_map(|part| {
            match &part.content {
                Content::Data(data) => Some(data.text().as_bytes()),
                Content::Raw(file) => Some(&file[..]),
                Content::Text(_) | Content::Url(_) => None,
            }
        });
    let Some(attached) = attached else {
        return Err(Ending::reply(
            r#"Attach the vendors' records as JSON, like [{"name": "Globex", "uptime": 99.9}]."#,
        ));
    };
    let known = read_records(attached)
        .map_err(|problem| Ending::fail(format!("The records are broken: {problem}.")))?;
    let said = words(&asked.iter().map(Message::text).collect::<Vec<_>>().join(" "));

    let mut by_first_word = std::collections::BTreeMap::<String, Vec<Vendor>>::new();
    for vendor in &known {
        let first = vendor.name.split_whitespace().next().unwrap_or_default();
        by_first_word.entry(words(first)).or_default().push(vendor.clone());
    }
    let mut comparison = Comparison::default();
    for (_, candidates) in by_first_word.into_iter().filter(|(word, _)| mentions(&said, word)) {
        let named: Vec<Vendor> =
            candidates.iter().filter(|vendor| mentions(&said, &vendor.name)).cloned().collect();
        match (named.is_empty(), candidates.len()) {
            (false, _) => comparison.vendors.extend(named),
            (true, 1) => comparison.vendors.extend(candidates),
            (true, _) => comparison.undecided.push(candidates),
        }
    }
    if comparison.vendors.len() + comparison.undecided.len() < 2 {
        let names: Vec<&str> = known.iter().map(|vendor| vendor.name.as_str()).collect();
        return Err(Ending::reply(format!(
            "Which vendors? I have records of {}.",
            names.join(", ")
        )));
    }
    if !comparison.add_criteria(&said) {
        return Err(Ending::reply(format!(
            "On what? The records have {}.",
            fields(&known).join(", ")
        )));
    }
    Ok(comparison)
}

fn read_records(json: &[u8]) -> Result<Vec<Vendor>, String> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let records: Vec<Metadata> = serde_json::from_slice(json)
        .map_err(|error| format!("expected a list of objects ({error})"))?;
    let vendors = records.into_iter().zip(1..).map(|(mut facts, number)| {
        let name = facts
            .remove("name")
            .and_then(|name| name.parse::<String>().ok())
            .filter(|name| !name.trim().is_empty());
        Ok(Vendor { name: name.ok_or(format!("record {number} has no name"))?, facts })
    });
    vendors.collect()
}

impl Comparison {
    /// Takes the client's answer to the first open question, if it singles out one vendor.
    fn settle(&mut self, said: &str) {
        let Some(candidates) = self.undecided.first() else {
            return;
        };
        let rest =
            |vendor: &Vendor| vendor.name.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
        let mut meant = candidates
            .iter()
            .filter(|vendor| mentions(said, &rest(vendor)) || said == words(&vendor.name));
        if let (Some(vendor), None) = (meant.next(), meant.next()) {
            self.vendors.push(vendor.clone());
            self.undecided.remove(0);
        }
    }

    /// Adds the records' fields that `said` names, and says whether there were any.
    fn add_criteria(&mut self, said: &str) -> bool {
        let mut named = fields(self.vendors.iter().chain(self.undecided.iter().flatten()));
        named.retain(|field| mentions(said, field) && !self.criteria.contains(field));
        self.criteria.extend_from_slice(&named);
        !named.is_empty()
    }

    fn table(&self) -> String {
        let row = |cells: Vec<String>| {
            let cells: Vec<String> = cells
                .iter()
                .map(|cell| cell.replace('|', "\\|").replace(['\r', '\n'], " "))
                .collect();
            format!("| {} |\n", cells.join(" | "))
        };
        let heading = ["vendor".to_owned()].into_iter().chain(self.criteria.clone()).collect();
        let mut table = row(heading) + &row(vec!["---".into(); self.criteria.len() + 1]);
        for vendor in &self.vendors {
            let facts = self.criteria.iter().map(|criterion| match vendor.facts.get(criterion) {
                Some(fact) => fact.parse().unwrap_or_else(|_| fact.text().to_owned()),
                None => "unknown".to_owned(),
            });
            table += &row([vendor.name.clone()].into_iter().chain(facts).collect());
        }
        table
    }
}

fn fields<'a>(vendors: impl IntoIterator<Item = &'a Vendor>) -> Vec<String> {
    let fields: std::collections::BTreeSet<&String> =
        vendors.into_iter().flat_map(|vendor| vendor.facts.keys()).collect();
    fields.into_iter().cloned().collect()
}

/// Lower-case words, with a space before and after each.
fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(" ".to_owned(), |all, word| all + &word.to_lowercase() + " ")
}

fn mentions(said: &str, phrase: &str) -> bool {
    let phrase = words(phrase);
    phrase.len() > 1 && said.contains(&phrase)
}
