//! Label and field selectors: the way one object, or one request, names a set of others.
//!
//! A [`Selector`] is a list of requirements, all of which must hold. It is written in two ways:
//! as text in a query string (`app=web,tier in (a,b),!canary`) and as a `LabelSelector` inside an
//! object. A [`FieldSelector`] is its plainer cousin, which compares fields with `=` and `!=`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

const OPERATORS: [&str; 4] = ["In", "NotIn", "Exists", "DoesNotExist"];

/// What to tell somebody who wrote `wrong` for one of the `operators`.
pub fn advice(wrong: &str, operators: &[&str]) -> String {
    let wrong: String = wrong.chars().take(32).collect();
    let distance = |right: &str| strsim::osa_distance(&wrong.to_lowercase(), &right.to_lowercase());
    match operators.iter().min_by_key(|right| distance(right)) {
        Some(right) if distance(right) <= right.len() / 3 => format!("did you mean {right:?}?"),
        _ => format!("use one of {}", operators.join(", ")),
    }
}

/// Whether an object's selector picks out these labels. One that is missing picks out nothing.
pub fn selects(selector: Option<&LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
    selector.is_some_and(|selector| selector.matches(labels))
}

/// The selector that asks for each of these labels, as a ReplicationController's does.
pub fn from_labels(labels: Option<&BTreeMap<String, String>>) -> LabelSelector {
    LabelSelector {
        match_labels: labels.cloned(),
        match_expressions: None,
    }
}

/// A selector that cannot be understood.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "unable to parse requirement {0:?}; write key=value, key!=value, key in (a,b), key notin (a,b), key or !key"
    )]
    Syntax(String),
    #[error(
        "{0:?} is not a valid label key; use up to 63 letters, digits and inner '-', '_' or '.', after an optional DNS name and '/'"
    )]
    Key(String),
    #[error(
        "{0:?} is not a valid label value; use up to 63 letters, digits and inner '-', '_' or '.'"
    )]
    Value(String),
    #[error("{0:?} is not a valid selector operator; {advice}", advice = advice(.0, &OPERATORS))]
    Operator(String),
    #[error("the operator {0} needs at least one value")]
    MissingValues(String),
    #[error("the operator {0} takes no values")]
    UnwantedValues(String),
    #[error("invalid field selector term {0:?}; write field=value or field!=value")]
    Field(String),
}

/// A set of requirements on labels. The default has none, and so matches everything.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Selector(BTreeSet<Requirement>);

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Test {
    Equals(String),
    NotEquals(String),
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Whether these labels meet every requirement.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|r| r.test.passes(labels.get(&r.key)))
    }

    /// Whether it has no requirements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Test {
    /// The negative tests pass when the label is missing.
    fn passes(&self, label: Option<&String>) -> bool {
        let number = || label.and_then(|text| text.parse::<i64>().ok());
        match self {
            Self::Equals(value) => label == Some(value),
            Self::NotEquals(value) => label != Some(value),
            Self::In(values) => label.is_some_and(|label| values.contains(label)),
            Self::NotIn(values) => !label.is_some_and(|label| values.contains(label)),
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// Whether `text` can be a label's value.
pub fn is_label_value(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.len() <= 63 && text.chars().all(allowed) && text.trim_matches(['-', '_', '.']) == text
}

/// Whether `text` can be a label's key: a name, after an optional DNS name and a slash.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = match text.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, text),
    };
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Whether `text` is a lower-case DNS name, as most objects' names must be.
pub fn is_dns_subdomain(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let good = |part: &str| {
        !part.is_empty() && part.chars().all(allowed) && part.trim_matches('-') == part
    };
    text.len() <= 253 && text.split('.').all(good)
}

fn checked_value(text: &str) -> Result<String, Error> {
    let value = is_label_value(text).then(|| text.to_owned());
    value.ok_or_else(|| Error::Value(text.into()))
}

impl Requirement {
    fn new(key: &str, test: Test) -> Result<Self, Error> {
        let key = key.to_owned();
        if is_label_key(&key) {
            Ok(Self { key, test })
        } else {
            Err(Error::Key(key))
        }
    }

    fn parse(term: &str) -> Result<Self, Error> {
        let syntax = || Error::Syntax(term.into());
        if let Some(key) = term.strip_prefix('!') {
            return Self::new(key.trim(), Test::DoesNotExist);
        }
        let end = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
        let (key, rest) = term.split_at(end.unwrap_or(term.len()));
        let after = |operator| rest.trim().strip_prefix(operator).map(str::trim);
        let set = |list: &str| -> Result<BTreeSet<String>, Error> {
            let inner = list.strip_prefix('(').and_then(|l| l.strip_suffix(')'));
            let values = inner.ok_or_else(syntax)?.split(',');
            values.map(|value| checked_value(value.trim())).collect()
        };
        let test = if key.is_empty() {
            return Err(syntax());
        } else if rest.is_empty() {
            Test::Exists
        } else if let Some(value) = after("==").or(after("=")) {
            Test::Equals(checked_value(value)?)
        } else if let Some(value) = after("!=") {
            Test::NotEquals(checked_value(value)?)
        } else if let Some(list) = after("in") {
            Test::In(set(list)?)
        } else if let Some(list) = after("notin") {
            Test::NotIn(set(list)?)
        } else if let Some(bound) = after(">") {
            Test::Above(bound.parse().map_err(|_| syntax())?)
        } else if let Some(bound) = after("<") {
            Test::Below(bound.parse().map_err(|_| syntax())?)
        } else {
            return Err(syntax());
        };
        Self::new(key, test)
    }

    fn from_expression(expression: &LabelSelectorRequirement) -> Result<Self, Error> {
        let values = expression.values.iter().flatten().map(|v| checked_value(v));
        let values = values.collect::<Result<BTreeSet<_>, _>>()?;
        let operator = expression.operator.clone();
        let test = match (operator.as_str(), values.is_empty()) {
            ("In", false) => Test::In(values),
            ("NotIn", false) => Test::NotIn(values),
            ("Exists", true) => Test::Exists,
            ("DoesNotExist", true) => Test::DoesNotExist,
            ("In" | "NotIn", true) => return Err(Error::MissingValues(operator)),
            ("Exists" | "DoesNotExist", false) => return Err(Error::UnwantedValues(operator)),
            _ => return Err(Error::Operator(operator)),
        };
        Self::new(&expression.key, test)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let requirements = terms.map(|term| Requirement::parse(term.trim()));
        requirements.collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: &LabelSelector) -> Result<Self, Error> {
        let labels = selector.match_labels.iter().flatten();
        let labels = labels.map(|(k, v)| Requirement::new(k, Test::Equals(checked_value(v)?)));
        let expressions = selector.match_expressions.iter().flatten();
        let all = labels.chain(expressions.map(Requirement::from_expression));
        all.collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().cloned()).join(",");
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::Equals(value) => write!(f, "{key}={value}"),
                Test::NotEquals(value) => write!(f, "{key}!={value}"),
                Test::In(values) => write!(f, "{key} in ({})", list(values)),
                Test::NotIn(values) => write!(f, "{key} notin ({})", list(values)),
                Test::Exists => write!(f, "{key}"),
                Test::DoesNotExist => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

/// Requirements on an object's fields, such as `spec.nodeName=worker1,status.phase!=Failed`.
/// In a value, a backslash escapes `,`, `=` and itself.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FieldSelector(Vec<FieldTerm>);

#[derive(Clone, Debug, Eq, PartialEq)]
struct FieldTerm {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    /// Whether an object meets every requirement, given a way to read its fields.
    pub fn matches<T: AsRef<str>>(&self, read: impl Fn(&str) -> T) -> bool {
        let holds = |term: &FieldTerm| (read(&term.field).as_ref() == term.value) == term.equal;
        self.0.iter().all(holds)
    }

    /// The fields that it mentions.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The value that `field` must have, if the selector allows only one.
    pub fn required(&self, field: &str) -> Option<&str> {
        let term = self.0.iter().find(|t| t.equal && t.field == field)?;
        Some(&term.value)
    }
}

impl FieldTerm {
    fn parse(term: &str) -> Option<Self> {
        let (field, rest) = term.split_once('=')?;
        let (field, equal, escaped) = match field.strip_suffix('!') {
            Some(field) => (field, false, rest),
            None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let mut value = String::new();
        let mut chars = escaped.chars();
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars.next().filter(|c| ",=\\".contains(*c))?,
                '=' => return None,
                c => c,
            });
        }
        let field = field.trim().to_owned();
        Some(Self {
            field,
            equal,
            value,
        })
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        });
        let parse = |term: &str| FieldTerm::parse(term).ok_or_else(|| Error::Field(term.into()));
        let terms = terms.filter(|term| !term.is_empty()).map(parse);
        terms.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_matches_as_upstream_does() {
        let labels = BTreeMap::from([("app".into(), "web".into()), ("n".into(), "5".into())]);
        for (text, expected) in [
            ("", true),
            ("app=web", true),
            ("app == web , n", true),
            ("app=", false),
            ("app!=web", false),
            ("tier!=web", true),
            ("app in (db, web),n notin (1,2)", true),
            ("tier in (a)", false),
            ("tier notin (a)", true),
            ("!app", false),
            ("!example.com/tier", true),
            ("n>4,n<6", true),
            ("app>4", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in [
            "a=b,", "=b", "a b", "a in b", "a in (b", "a=b c", "-a", "a>x", "A/b/c", "é",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_structured_form_means_the_same_as_the_text() {
        let convert = |operator, values: &[&str]| {
            let expression = json!({"key": "a", "operator": operator, "values": values});
            let json = json!({"matchLabels": {"z": "1"}, "matchExpressions": [expression]});
            Selector::try_from(&serde_json::from_value::<LabelSelector>(json).unwrap())
        };
        assert_eq!(
            convert("In", &["y", "x"]).unwrap().to_string(),
            "a in (x,y),z=1"
        );
        assert_eq!(convert("In", &[]), Err(Error::MissingValues("In".into())));
        assert_eq!(
            convert("Exists", &["x"]),
            Err(Error::UnwantedValues("Exists".into()))
        );
        assert_eq!(convert("Near", &[]), Err(Error::Operator("Near".into())));
        for (wrong, advice) in [
            ("DoseNotExist", "did you mean \"DoesNotExist\"?"),
            ("notin", "did you mean \"NotIn\"?"),
            ("Near", "use one of In, NotIn, Exists, DoesNotExist"),
        ] {
            let refusal = convert(wrong, &[]).unwrap_err().to_string();
            assert!(refusal.ends_with(advice), "{refusal}");
        }
    }

    #[test]
    fn field_selectors_honour_escapes() {
        let selector: FieldSelector = r"a==x\,y,b!=z".parse().unwrap();
        assert_eq!(selector.required("a"), Some("x,y"));
        assert_eq!(selector.required("b"), None);
        assert!(selector.matches(|_| "x,y"));
        assert!(!selector.matches(|field| if field == "a" { "x,y" } else { "z" }));
        for text in ["a", "a=b=c", r"a=\b"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }
}
