//! How a server may spell the same definition in several ways. Above all, some lists of a JSON Schema have
//! no order, and a server that builds one from a set gives it in another each time that it starts.

use serde_json::Value;

/// The keywords of those lists.
pub const SETS: [&str; 6] = ["allOf", "anyOf", "enum", "oneOf", "required", "type"];

/// `value` with its keys and its [`SETS`] in a fixed order.
pub fn sorted(value: &Value) -> Value {
    fn sort(value: &mut Value, is_set: bool) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| sort(item, false));
                if is_set {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
            Value::Object(members) => {
                members.iter_mut().for_each(|(key, it)| sort(it, SETS.contains(&key.as_str())));
                members.sort_keys();
            }
            _ => {}
        }
    }
    let mut value = value.clone();
    sort(&mut value, false);
    value
}

/// Whether two definitions differ in nothing but order.
pub fn is_same(one: &Value, other: &Value) -> bool {
    one == other || sorted(one) == sorted(other)
}

/// What a server says of itself in the result of its handshake, in either style.
pub fn server_info(handshake: &Value) -> &Value {
    handshake.get("serverInfo").unwrap_or(&handshake["_meta"]["io.modelcontextprotocol/serverInfo"])
}
