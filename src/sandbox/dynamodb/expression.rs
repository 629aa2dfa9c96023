//! DynamoDB's condition expressions, on top-level attributes.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::wire::{Answer, Params, Refusal, require};

/// Those of DynamoDB's 573 reserved words that are likely to be used as attribute names.
const RESERVED: &str = "action add all and at attribute between by condition connection constraint count \
    counter current cursor data date day default depth duration end error exists from group hash in index \
    item items key keys level limit lock map member method mode name names next not number of old \
    or order owner path position range rank region resource result role schema scope sequence session \
    set size source start state status system table time timestamp to token total ttl type until update \
    user uuid value values view year zone";

pub enum Operand {
    Attribute(String),
    Value(Value),
}

pub enum Condition {
    Exists(Operand),
    Compare(Operand, String, Operand),
    Between(Operand, Operand, Operand),
    BeginsWith(Operand, Operand),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
}

impl Operand {
    fn of<'a>(&'a self, item: &'a Value) -> &'a Value {
        match self {
            Self::Attribute(name) => &item[name],
            Self::Value(value) => value,
        }
    }
}

/// Compares two strings or two numbers. Returns `None` for any other pair of values.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (left.text("S"), right.text("S")) {
        return Some(left.cmp(right));
    }
    let (left, right) = (left.text("N")?, right.text("N")?);
    match (left.parse::<i128>(), right.parse::<i128>()) {
        (Ok(left), Ok(right)) => Some(left.cmp(&right)),
        _ => left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?),
    }
}

fn compare(left: &Value, operator: &str, right: &Value) -> bool {
    let order = order(left, right);
    let equal = order.map_or(!left.is_null() && left == right, Ordering::is_eq);
    match operator {
        "=" => equal,
        "<>" => !equal,
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        _ => order.is_some_and(Ordering::is_ge),
    }
}

impl Condition {
    /// Whether the condition is true of `item`. Pass `null` for an item that does not exist.
    pub fn holds(&self, item: &Value) -> bool {
        match self {
            Self::Exists(operand) => !operand.of(item).is_null(),
            Self::Compare(left, operator, right) => compare(left.of(item), operator, right.of(item)),
            Self::Between(operand, low, high) => {
                compare(operand.of(item), ">=", low.of(item))
                    && compare(operand.of(item), "<=", high.of(item))
            }
            Self::BeginsWith(operand, prefix) => operand
                .of(item)
                .text("S")
                .zip(prefix.of(item).text("S"))
                .is_some_and(|(s, p)| s.starts_with(p)),
            Self::Not(condition) => !condition.holds(item),
            Self::And(left, right) => left.holds(item) && right.holds(item),
            Self::Or(left, right) => left.holds(item) || right.holds(item),
        }
    }
}

/// Reads the expressions of one request, which share its `#names` and `:values`.
pub struct Expressions<'a> {
    params: &'a Value,
    used: BTreeSet<String>,
    /// The unread tokens of the current expression, in reverse order.
    tokens: Vec<String>,
}

fn tokens(text: &str) -> Vec<String> {
    let class = |c: &char| match c {
        '<' | '>' | '=' => Some(true),
        '(' | ')' | ',' => None,
        _ => Some(false),
    };
    let mut tokens = Vec::new();
    for word in text.split_whitespace() {
        let letters: Vec<_> = word.chars().collect();
        tokens.extend(
            letters.chunk_by(|a, b| class(a).is_some() && class(a) == class(b)).map(String::from_iter),
        );
    }
    tokens.reverse();
    tokens
}

impl<'a> Expressions<'a> {
    pub fn new(params: &'a Value) -> Self {
        Self { params, used: BTreeSet::new(), tokens: Vec::new() }
    }

    fn read<T>(&mut self, key: &str, rule: fn(&mut Self) -> Answer<T>) -> Answer<Option<T>> {
        let Some(text) = self.params.text(key) else { return Ok(None) };
        require!(
            text.len() <= 4096,
            _,
            "Invalid {key}: Expression size has exceeded the maximum allowed size"
        );
        self.tokens = tokens(text);
        require!(self.tokens.len() <= 600, _, "Invalid {key}: The expression contains too many operators");
        let parsed = rule(self)?;
        require!(self.tokens.is_empty(), _, "Invalid {key}: Syntax error near {:?}", self.tokens.last());
        Ok(Some(parsed))
    }

    pub fn condition(&mut self, key: &str) -> Answer<Option<Condition>> {
        self.read(key, Self::either)
    }

    /// The attributes that the request's `ProjectionExpression` names.
    pub fn projection(&mut self) -> Answer<Option<Vec<String>>> {
        self.read("ProjectionExpression", |this| {
            let mut names = vec![this.name()?];
            while this.take(",") {
                names.push(this.name()?);
            }
            Ok(names)
        })
    }

    /// DynamoDB refuses a placeholder that no expression uses.
    pub fn finish(self) -> Answer<()> {
        for key in ["ExpressionAttributeNames", "ExpressionAttributeValues"] {
            let Some(given) = self.params[key].as_object() else { continue };
            require!(!given.is_empty(), _, "{key} must not be empty");
            let unused: Vec<_> = given.keys().filter(|name| !self.used.contains(*name)).collect();
            require!(unused.is_empty(), _, "Value provided in {key} unused in expressions: keys: {unused:?}");
        }
        Ok(())
    }

    fn take(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| next.eq_ignore_ascii_case(token)).is_some()
    }

    fn expect(&mut self, token: &str) -> Answer<()> {
        require!(self.take(token), _, "Syntax error: expected {token} near {:?}", self.tokens.last());
        Ok(())
    }

    fn placeholder(&mut self, key: &str, token: String) -> Answer<&'a Value> {
        let value = &self.params[key][&token];
        require!(!value.is_null(), _, "{token} is used in an expression but not defined in {key}");
        self.used.insert(token);
        Ok(value)
    }

    fn name(&mut self) -> Answer<String> {
        let token = self.tokens.pop().unwrap_or_default();
        if token.starts_with('#') {
            return Ok(self
                .placeholder("ExpressionAttributeNames", token)?
                .as_str()
                .unwrap_or_default()
                .to_owned());
        }
        let plain = token.starts_with(char::is_alphabetic)
            && token.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        require!(plain, _, "Syntax error; token: \"{token}\"");
        let reserved = RESERVED.split(' ').any(|word| token.eq_ignore_ascii_case(word));
        require!(!reserved, _, "Attribute name is a reserved keyword; reserved keyword: {token}");
        Ok(token)
    }

    fn operand(&mut self) -> Answer<Operand> {
        match self.tokens.pop_if(|next| next.starts_with(':')) {
            Some(token) => Ok(Operand::Value(self.placeholder("ExpressionAttributeValues", token)?.clone())),
            None => self.name().map(Operand::Attribute),
        }
    }

    /// An operand and the token that follows it.
    fn operand_before(&mut self, token: &str) -> Answer<Operand> {
        let operand = self.operand()?;
        self.expect(token)?;
        Ok(operand)
    }

    fn either(&mut self) -> Answer<Condition> {
        let left = self.both()?;
        Ok(if self.take("OR") { Condition::Or(left.into(), self.either()?.into()) } else { left })
    }

    fn both(&mut self) -> Answer<Condition> {
        let left = self.single()?;
        Ok(if self.take("AND") { Condition::And(left.into(), self.both()?.into()) } else { left })
    }

    fn single(&mut self) -> Answer<Condition> {
        if self.take("NOT") {
            return Ok(Condition::Not(self.single()?.into()));
        }
        if self.take("(") {
            let inner = self.either()?;
            return self.expect(")").map(|()| inner);
        }
        let functions = ["attribute_exists", "attribute_not_exists", "begins_with"];
        if let Some(function) = self.tokens.pop_if(|next| functions.contains(&next.as_str())) {
            self.expect("(")?;
            return Ok(match function.as_str() {
                "begins_with" => Condition::BeginsWith(self.operand_before(",")?, self.operand_before(")")?),
                "attribute_exists" => Condition::Exists(self.operand_before(")")?),
                _ => Condition::Not(Condition::Exists(self.operand_before(")")?).into()),
            });
        }
        let left = self.operand()?;
        if self.take("BETWEEN") {
            let (low, high) = (self.operand_before("AND")?, self.operand()?);
            let reversed = compare(low.of(&Value::Null), ">", high.of(&Value::Null));
            require!(!reversed, _, "BETWEEN requires an upper bound that is not less than the lower bound");
            return Ok(Condition::Between(left, low, high));
        }
        let operator = self.tokens.pop_if(|next| ["=", "<>", "<", "<=", ">", ">="].contains(&next.as_str()));
        let operator = operator.ok_or_else(|| Refusal::invalid("Syntax error: expected a comparison"))?;
        Ok(Condition::Compare(left, operator, self.operand()?))
    }
}
