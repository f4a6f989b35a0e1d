//! Form controls that keep what was typed, and show a refusal beside its field.

use maud::{Markup, html};

use super::{Visit, parts};
use crate::input::Fields;
use crate::problem::Problem;

pub(super) struct Form<'a> {
    pub(super) typed: &'a Fields,
    pub(super) problem: Option<&'a Problem>,
}

/// A field's name, its label, and a hint.
pub(super) type Field<'a> = (&'a str, &'a str, &'a str);

pub(super) const ENVIRONMENT: Field<'_> =
    ("environment", "Environment", "The system and the versions that matter.");
pub(super) const EVIDENCE: Field<'_> =
    ("evidence", "Evidence", "The output that shows the result.");
pub(super) const RECEIPT: Field<'_> =
    ("receipt", "Task receipt", "Optional. The signed receipt of the task that did the work.");

impl Visit {
    /// A second click on the button then repeats the request, and not the post.
    pub(super) fn hidden_fields(&self) -> Markup {
        html! {
            input type="hidden" name="formKey" value=(self.form_key());
            input type="hidden" name="requestId" value=(hex::encode(crate::store::random::<16>()));
        }
    }
}

impl Form<'_> {
    pub(super) fn alert(&self) -> Markup {
        html! { @if let Some(problem) = self.problem { p.alert role="alert" { strong { "Not sent. " } (parts::problem(problem)) } } }
    }

    pub(super) fn line(&self, field: Field<'_>) -> Markup {
        let (name, wrong) = (field.0, self.is_wrong(field.0));
        self.labelled(field, &html! {
            input id=(name) name=(name) value=(self.typed.typed(name)) aria-describedby={ (name) "-hint" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong] autocomplete="off";
        })
    }

    pub(super) fn area(&self, field: Field<'_>, rows: u8) -> Markup {
        let (name, wrong) = (field.0, self.is_wrong(field.0));
        // A browser drops the first line break of a textarea.
        self.labelled(field, &html! {
            textarea id=(name) name=(name) rows=(rows) aria-describedby={ (name) "-hint" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong] { "\n" (self.typed.typed(name)) }
        })
    }

    /// Fields that few need, folded away until one is filled in or refused.
    pub(super) fn more(&self, summary: &str, names: &[&str], fields: &Markup) -> Markup {
        let open = names.iter().any(|name| self.is_wrong(name) || self.typed.get(name).is_some());
        html! { details open[open] { summary { (summary) } (fields) } }
    }

    fn is_wrong(&self, name: &str) -> bool {
        self.problem.is_some_and(|problem| problem.field.as_deref() == Some(name))
    }

    fn labelled(&self, (name, label, hint): Field<'_>, control: &Markup) -> Markup {
        html! {
            div.field {
                label for=(name) { (label) }
                @match self.problem.filter(|_| self.is_wrong(name)) {
                    Some(problem) => p.hint.wrong id={ (name) "-hint" } { (parts::problem(problem)) },
                    None => p.hint id={ (name) "-hint" } { (hint) },
                }
                (control)
            }
        }
    }
}
