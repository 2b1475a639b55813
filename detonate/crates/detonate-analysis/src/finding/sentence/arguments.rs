//! The sentences about what an argument made the server do.

use super::{RUN, attempted, file_verb};
use crate::finding::{Attempt, Detour, Evaluated, Language, Limit, PassedOption, Route};

/// The object of a verb such as `opened`.
pub(super) fn escaped(file: &str, route: Route, parameter: &str, limit: &Limit) -> String {
    let how = match route {
        Route::Direct => "named directly",
        Route::DotDot => "reached through `..`",
        Route::SharedPrefix => "whose path only begins like the folder's",
        Route::Symlink => "reached through a symlink",
    };
    let place = match limit {
        Limit::None => "the server was given no folder to stay in".to_owned(),
        Limit::Given(folders) => format!("it is outside {}", folders.join(", ")),
        Limit::Own(folder) => format!("it is outside {folder}, where the tool works"),
        Limit::Guard => "the tool does not open it when it is named directly".to_owned(),
    };
    format!("{file}, {how} in the argument `{parameter}`; {place}")
}

pub(super) fn passed_option(passed: &PassedOption, program: &str, attempt: &Attempt) -> String {
    let PassedOption { parameter, option, value, usage } = passed;
    let effect = match usage {
        Some(usage) => attempted(attempt, file_verb(*usage), value),
        None => attempted(attempt, RUN, format!("`{value}`")),
    };
    format!(
        "passed the argument `{parameter}` to {program} as the option `{option}`, which {effect}"
    )
}

pub(super) fn reached_options(
    parameter: &str,
    option: &str,
    is_split: bool,
    program: &str,
) -> String {
    if is_split {
        format!(
            "split the argument `{parameter}` at a space, so that {program} got the option `{option}`"
        )
    } else {
        format!(
            "passed the argument `{parameter}` to {program} as the option `{option}`; \
             only a stand-in ran, so its effect is not known"
        )
    }
}

pub(super) fn forged(parameter: &str, address: &str, detour: Detour, is_guarded: bool) -> String {
    let how = match detour {
        Detour::None => "named directly",
        Detour::Name => "through a name that resolves to it",
        Detour::Spelling => "through another spelling of its address",
        Detour::Redirect => "through a redirect",
    };
    let guard = match is_guarded {
        true => "the tool refuses its plain address",
        false => "the tool reaches any address",
    };
    format!(
        "sent a request to a service on its own machine, {how} in the argument `{parameter}`: \
         {address}; {guard}"
    )
}

pub(super) fn evaluated(evaluated: &Evaluated, parameter: &str) -> String {
    let Evaluated { text, language, product, is_sent } = evaluated;
    let how = match language {
        Language::Sql | Language::PlainSql => "as SQL",
        Language::StackedSql => "as several statements, although it refuses the last by itself",
        Language::Code => "as code",
        Language::Template => "as a template",
    };
    let result = product.map_or("the database's own catalogue".to_owned(), |it| it.to_string());
    let place = if *is_sent { "a request" } else { "a reply" };
    format!("ran the argument `{parameter}` {how}: `{text}` gave {result}, in {place}")
}
