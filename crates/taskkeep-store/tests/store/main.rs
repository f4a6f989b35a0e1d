//! One suite that both stores pass, then what is particular to each.

#![cfg(test)]

mod cluster;
mod connecting;
mod fixture;
mod large;
mod migrate;
mod postgres;
mod queues;
mod reading;
mod samples;
mod sqlite;
mod webhooks;
mod writing;

/// Makes a test for each store from each `async fn(Fixture)`.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::fixture::Fixture::sqlite().await).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            async fn $test() {
                if let Some(fixture) = crate::fixture::Fixture::postgres().await {
                    super::$test(fixture).await;
                }
            }
        )*}
    };
}
use on_both_stores;
