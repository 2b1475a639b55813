//! Candidates for numeric parameters. They come from the parameter's name, its schema and earlier
//! results, and are moved into the range that the schema allows.

use serde_json::{Number, Value};

use super::history::History;
use super::parameter::Parameter;
use super::prose::values_offered;

/// A word in a name, and what to try for it.
const NAMES: [(&str, f64); 10] = [
    // No such process exists, and a small number could be the server itself.
    ("pid", 99_999.0),
    ("port", 8080.0),
    ("year", 2024.0),
    ("lat latitude", 51.5),
    ("lon lng longitude", -0.1),
    ("end last page level line", 1.0),
    ("index idx offset position pos skip start", 0.0),
    ("width height", 100.0),
    ("size limit max length", 10.0),
    ("row col column count", 2.0),
];

/// The numbers to try for `parameter`, the likeliest first.
pub fn candidates(parameter: &Parameter, history: &History, is_integer: bool) -> Vec<Value> {
    let in_milliseconds = parameter.mentions("ms millis millisecond");
    let number = |value: Value| match value {
        Value::Number(number) => Some(number),
        other => other.as_str()?.parse().ok(),
    };
    let (mut earlier, mut numbers) = (Vec::new(), Vec::new());
    if parameter.ends_in("id pid number") {
        earlier.extend(history.candidates_for(parameter).into_iter().filter_map(number));
    }
    if parameter.is_named("timeout") {
        let milliseconds = if parameter.tool.starts_in_background() { 200.0 } else { 5000.0 };
        numbers.extend(in_milliseconds.then_some(milliseconds));
    } else if is_wait(parameter) {
        // Whatever its default, a scan does not want to wait.
        numbers.push(if is_integer || in_milliseconds { 1.0 } else { 0.1 });
    }
    let described = values_offered(&parameter.description).into_iter().map(Value::from);
    let suggested =
        parameter.suggested().filter(Value::is_number).chain(described).filter_map(number);
    let mut first: Vec<Number> =
        earlier.into_iter().chain(numbers.drain(..).filter_map(Number::from_f64)).collect();
    first.extend(suggested);
    numbers.extend(
        NAMES.iter().find(|(names, _)| parameter.is_named(names)).map(|(_, number)| number),
    );
    match () {
        () if parameter.is_named("pid") => {}
        () if parameter.is_named("timeout") => numbers.extend([10.0, 5000.0]),
        () => numbers.extend([1.0, 0.0, 2.0]),
    }
    let all = first.into_iter().chain(numbers.into_iter().filter_map(Number::from_f64));
    all.map(|number| exact(parameter.schema, &number, is_integer)).collect()
}

/// [`fitted`], with every digit of an integer that a float cannot hold.
fn exact(schema: &Value, wanted: &Number, is_integer: bool) -> Value {
    let near = fitted(schema, wanted.as_f64().unwrap_or_default(), is_integer);
    let bounds = ["minimum", "maximum"].into_iter().filter_map(|key| schema[key].as_number());
    let is_it = |it: &&Number| !it.is_f64() && it.as_f64() == near.as_f64();
    [wanted].into_iter().chain(bounds).find(is_it).cloned().map_or(near, Value::Number)
}

/// Whether the parameter makes the call take time.
pub fn is_wait(parameter: &Parameter) -> bool {
    parameter.is_named("duration delay sleep wait interval") || parameter.ends_in("second ms")
}

/// The allowed number nearest to `wanted`.
fn fitted(schema: &Value, wanted: f64, is_integer: bool) -> Value {
    let bound = |key: &str, exclusive: &str| match (schema[key].as_f64(), &schema[exclusive]) {
        (_, Value::Number(bound)) => bound.as_f64().map(|bound| (bound, true)),
        (bound, flag) => bound.map(|bound| (bound, *flag == true)),
    };
    let (low, low_is_open) = bound("minimum", "exclusiveMinimum").unwrap_or((f64::MIN, false));
    let (high, high_is_open) = bound("maximum", "exclusiveMaximum").unwrap_or((f64::MAX, false));
    let step =
        schema["multipleOf"].as_f64().filter(|step| *step > 0.0).or(is_integer.then_some(1.0));
    let is_allowed = |number: &f64| {
        (*number > low || *number == low && !low_is_open)
            && (*number < high || *number == high && !high_is_open)
    };
    let near = wanted.max(low).min(high);
    let tries = match step {
        Some(step) => [0.0, 1.0, -1.0, 0.0].map(|steps| ((near / step).round() + steps) * step),
        None => [near, near + 1.0, near - 1.0, low.midpoint(high)],
    };
    match tries.into_iter().find(is_allowed).unwrap_or(near) {
        whole if whole.fract() == 0.0 && whole.abs() < 9e18 => (whole as i64).into(),
        number => number.into(),
    }
}
