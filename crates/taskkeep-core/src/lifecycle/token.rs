//! Tokens, and their short form in a log. That is a storage format.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, value::MapAccessDeserializer},
};

use super::{Chunk, Event};
use crate::{
    model::{Artifact, Content, Part},
    protojson::Text,
};

const OUTPUT: &str = "output";

impl Chunk {
    /// Written text, for the end of the artifact `output`.
    pub fn token(text: impl Into<String>) -> Self {
        let artifact = Artifact::new(OUTPUT, Part::text(text));
        Self { artifact, append: true, written: 1, ..Self::default() }
    }

    /// Like [`Self::token`], and it gives the artifact its id as a name.
    pub fn named_token(text: impl Into<String>) -> Self {
        let mut token = Self::token(text);
        token.artifact.name = OUTPUT.into();
        token
    }

    /// Its text, if one of the two above would make this very chunk of that.
    fn as_token(&self) -> Option<&str> {
        let Self { artifact, append: true, last_chunk: false, written: 1, metadata } = self else {
            return None;
        };
        let Artifact { artifact_id, name, description, parts, metadata: about, extensions } =
            artifact;
        let [part] = &parts[..] else { return None };
        let is_bare =
            [description, &part.filename, &part.media_type].iter().all(|it| it.is_empty())
                && [metadata, about, &part.metadata].iter().all(|it| it.is_empty())
                && extensions.is_empty();
        part.as_text()
            .filter(|_| is_bare && artifact_id == OUTPUT && ["", OUTPUT].contains(&&**name))
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Chunk(chunk) if let Some(text) = chunk.as_token() => {
                match &*chunk.artifact.name {
                    "" => text.serialize(serializer),
                    _ => [text].serialize(serializer),
                }
            }
            _ => Self::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Logged::deserialize(deserializer).map(Logged::into_event)
    }
}

/// A stored array of events, with each run of tokens read as one. They fold as the events do, at
/// a fraction of the cost.
#[derive(Debug, Default, PartialEq)]
pub struct JoinedEvents {
    /// In order.
    pub events: Vec<Event>,
    /// How many events the array has.
    pub count: u64,
}

impl<'de> Deserialize<'de> for JoinedEvents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for JoinedEvents {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of events")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        // Set if the last event is a token: whether it is named.
        let mut run = None;
        while let Some(next) = items.next_element::<Logged>()? {
            self.count += 1;
            if let Logged::Token { text, is_named } = &next
                && run == Some(*is_named)
                && let Some(Event::Chunk(last)) = self.events.last_mut()
                && let [Part { content: Content::Text(so_far), .. }] = &mut last.artifact.parts[..]
            {
                so_far.push_str(text);
                continue;
            }
            run = if let Logged::Token { is_named, .. } = next { Some(is_named) } else { None };
            self.events.push(next.into_event());
        }
        Ok(self)
    }
}

#[expect(clippy::large_enum_variant, reason = "it is never kept")]
enum Logged<'a> {
    Token { text: Cow<'a, str>, is_named: bool },
    Other(Event),
}

impl Logged<'_> {
    fn into_event(self) -> Event {
        match self {
            Self::Token { text, is_named: false } => Event::Chunk(Chunk::token(text)),
            Self::Token { text, is_named: true } => Event::Chunk(Chunk::named_token(text)),
            Self::Other(event) => event,
        }
    }
}

impl<'de> Deserialize<'de> for Logged<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TokenOrObject)
    }
}

struct TokenOrObject;

impl<'de> de::Visitor<'de> for TokenOrObject {
    type Value = Logged<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an event")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Logged::Token { text: text.into(), is_named: false })
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Logged::Token { text: text.to_owned().into(), is_named: false })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let Text(text) =
            items.next_element()?.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        Ok(Logged::Token { text, is_named: true })
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Event::deserialize(MapAccessDeserializer::new(map)).map(Logged::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{blob::Stored, model::Fold};

    #[test]
    fn tokens_are_stored_short_and_fold_the_same_when_joined() {
        let last = Chunk { last_chunk: true, ..Chunk::token("!") };
        let chunks = [
            Chunk::token("a"),
            Chunk::token("\n"),
            Chunk::named_token("b"),
            Chunk::named_token("c"),
            last,
        ];
        let events = chunks.map(Event::Chunk);
        let json = Stored::encode(&events).bytes;
        assert!(json.starts_with(br#"["a","\n",["b"],["c"],{"chunk":"#));
        assert_eq!(Stored::decode::<Vec<Event>>(&json).unwrap(), events);

        let joined: JoinedEvents = Stored::decode(&json).unwrap();
        assert_eq!((joined.events.len(), joined.count), (3, 5));
        let [of_joined, of_each] = [joined.events, events.into()].map(|events| {
            let mut fold = Fold::default();
            events.into_iter().for_each(|event| fold.apply(event));
            fold.into_task()
        });
        assert_eq!((of_joined.artifacts[0].text(), &of_joined), ("a\nbc!".into(), &of_each));
    }
}
