//! One suite that both databases and the simulation's model pass, then what is particular to each.

#![cfg(test)]

mod blobs;
mod cluster;
mod connecting;
mod damage;
mod fixture;
mod index;
mod journal;
mod mail;
mod migrate;
#[path = "../model/mod.rs"]
mod model;
mod postgres;
mod queues;
mod reading;
mod samples;
mod sqlite;
mod ties;
mod webhooks;
mod writing;

/// Makes a test for each store from each `async fn(Fixture)`. Those after `databases` need SQL or
/// the operator's interface, which the model lacks.
macro_rules! suite {
    (every_store: [$($test:ident),* $(,)?], databases: [$($sql_test:ident),* $(,)?] $(,)?) => {
        crate::suite!(on_the_model, model: $($test)*);
        crate::suite!(on_sqlite, sqlite: $($test)* $($sql_test)*);
        crate::suite!(on_postgres, postgres: $($test)* $($sql_test)*);
    };
    ($module:ident, $store:ident: $($test:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $test() {
                if let Some(fixture) = Option::from(crate::fixture::Fixture::$store().await) {
                    super::$test(fixture).await;
                }
            }
        )*}
    };
}
use suite;
