//! Reads a manifest's fields, whichever revision of the format spelled their names.

use serde_json::Value;

/// The member that is `name` in today's spelling, and in snake case in the first one.
pub(super) fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let snake = name
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
    object.get(name).unwrap_or(&object[snake.collect::<String>()])
}

pub(super) fn text<'a>(object: &'a Value, names: &[&str]) -> &'a str {
    let mut texts = names.iter().filter_map(|name| field(object, name).as_str());
    texts.find(|it| !it.is_empty()).unwrap_or_default()
}

pub(super) fn items<'a>(
    object: &'a Value,
    name: &str,
) -> impl Iterator<Item = &'a Value> + use<'a> {
    field(object, name).as_array().into_iter().flatten()
}
