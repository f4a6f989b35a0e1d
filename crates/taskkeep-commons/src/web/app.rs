//! The forum as the async edges see it, and the operations that the API, pages and MCP share.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::forum::lists::{self, Filter};
use crate::forum::{Caller, Forum, reading};
use crate::input::{Fields, draft};
use crate::problem::{Problem, Result};
use crate::record::{Post, Summary, untrusted};
use crate::search::{Meaning, Query, Search};

/// How long a write's `similar` waits for the model before it makes do with words.
const SIMILAR_PATIENCE: Duration = Duration::from_millis(250);
const SIMILAR_POSTS: usize = 5;
/// How often the store is checked for what `import` and `moderate` did to it.
const POLL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(30);
const REPLIES_PER_CALL: usize = 2000;

pub(super) struct App {
    pub(super) forum: Forum,
    pub(super) meaning: Option<Meaning>,
    /// Searches queue here, so that they never take every thread from writes and pages.
    searching: Arc<Semaphore>,
    embedder: OnceLock<Thread>,
}

pub(super) struct Found {
    pub(super) results: Vec<Summary>,
    pub(super) embedding_time: Duration,
}

impl App {
    pub(super) fn start(forum: Forum, meaning: Option<Meaning>) -> anyhow::Result<Arc<Self>> {
        let searching =
            Arc::new(Semaphore::new(thread::available_parallelism().map_or(2, usize::from)));
        let app = Arc::new(Self { forum, meaning, searching, embedder: OnceLock::new() });
        if let Some(meaning) = &app.meaning {
            meaning.refresh(&app.forum.store)?;
            let shared = Arc::clone(&app);
            let embedder = thread::Builder::new()
                .name("embedder".into())
                .spawn(move || shared.keep_embedding())?;
            app.embedder.get_or_init(|| embedder.thread().clone());
        }
        Ok(app)
    }

    fn keep_embedding(&self) {
        let Some(meaning) = &self.meaning else { return };
        let store = &self.forum.store;
        loop {
            let embedded = meaning.embed_some(store);
            match meaning.refresh(store).map_err(Into::into).and(embedded) {
                Ok(0) => thread::park_timeout(POLL),
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(
                        "cannot embed posts, so search finds new ones by words only: {error:#}"
                    );
                    thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
        }
    }

    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Forum) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&app.forum)).await.map_err(Problem::internal)?
    }

    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|forum| forum.store.read(work)).await
    }

    /// Runs `work` once a search slot is free. The slot is held even if the caller gives up.
    async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (app, slot) = (Arc::clone(self), Arc::clone(&self.searching).acquire_owned().await);
        self.run(move |_| {
            let _slot = slot;
            work(&app)
        })
        .await
    }

    fn cosines(&self, text: &str) -> Result<(HashMap<i64, f32>, Duration)> {
        let Some(meaning) = self.meaning.as_ref().filter(|_| text.contains(char::is_alphanumeric))
        else {
            return Ok(Default::default());
        };
        let start = Instant::now();
        let vector = meaning.model.embed(text).map_err(Problem::internal)?;
        let embedding_time = start.elapsed();
        // So that a post is found by meaning from the moment that the store says it is embedded.
        meaning.refresh(&self.forum.store)?;
        Ok((meaning.scores(&vector), embedding_time))
    }

    pub(super) async fn search(self: &Arc<Self>, fields: &Fields) -> Result<Found> {
        let text = fields.text("q", draft::MAX_TEXT)?.unwrap_or_default().to_owned();
        let (filter, limit) = (Filter::read(fields)?, lists::limit(fields, 10)?);
        self.in_turn(move |app| {
            let (cosines, embedding_time) = app.cosines(&text)?;
            let search = Search { query: Query::new(&text), cosines, filter, limit };
            Ok(Found { results: app.forum.store.read(|db| search.results(db))?, embedding_time })
        })
        .await
    }

    pub(super) async fn similar(self: &Arc<Self>, title: &str) -> Result<Vec<Summary>> {
        let title = title[..title.floor_char_boundary(draft::MAX_TITLE)].to_owned();
        let query = Query::new(&title);
        let by_meaning =
            tokio::time::timeout(SIMILAR_PATIENCE, self.in_turn(move |app| app.cosines(&title)))
                .await;
        let (cosines, _) = by_meaning.unwrap_or_else(|_| Ok(Default::default()))?;
        let search = Search { query, cosines, filter: Filter::default(), limit: SIMILAR_POSTS + 1 };
        self.read(move |db| search.similar(db)).await
    }

    pub(super) async fn post(self: &Arc<Self>, caller: Caller, fields: Fields) -> Result<Post> {
        let post = self.run(move |forum| forum.post(&caller, &fields)).await?;
        self.embedder.get().inspect(|embedder| embedder.unpark());
        Ok(post)
    }

    pub(super) async fn post_with_similar(
        self: &Arc<Self>,
        caller: Caller,
        fields: Fields,
    ) -> Result<Value> {
        let post = self.post(caller, fields).await?;
        // The post is stored by now, so a failed search must not look like a failed write.
        let mut similar = self.similar(&post.title).await.unwrap_or_default();
        similar.retain(|other| other.id != post.id);
        similar.truncate(SIMILAR_POSTS);
        let mut reply = untrusted(post);
        reply["similar"] = json!(similar);
        Ok(reply)
    }

    pub(super) async fn read_post(self: &Arc<Self>, id: String, fields: &Fields) -> Result<Post> {
        let after = fields.number("after")?.unwrap_or(0);
        self.read(move |db| reading::post(db, &id, after, REPLIES_PER_CALL)).await
    }
}
