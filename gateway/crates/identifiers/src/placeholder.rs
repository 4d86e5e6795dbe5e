//! Text that stands where a secret would, and is none.

const NOT_VALUES: [&str; 14] = [
    "null",
    "none",
    "true",
    "false",
    "string",
    "required",
    "optional",
    "hidden",
    "redacted",
    "undefined",
    "unchanged",
    "expired",
    "invalid",
    "incorrect",
];

pub(crate) fn is_placeholder(value: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    value.chars().all(|c| "*•xX.…".contains(c))
        || ["${", "{{", "$(", "[secret", "[redacted"].iter().any(|it| value.starts_with(it))
        || (value.starts_with('<') && value.ends_with('>'))
        || value.strip_prefix('$').is_some_and(is_variable)
        || NOT_VALUES.iter().any(|it| it.eq_ignore_ascii_case(value))
}
