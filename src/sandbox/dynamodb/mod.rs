//! DynamoDB: the stack's table, with the string keys `pk` and `sk`. Items past their TTL are not deleted,
//! since DynamoDB may keep them for days.

mod expression;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::TABLE;
use super::account::Account;
use super::timeline::LATEST;
use super::wire::{Answer, Params, Refusal, require};
use expression::{Condition, Expressions, Operand};

const LARGEST_ITEM: usize = 400 << 10;
const LARGEST_PAGE: usize = 1 << 20;

pub fn item_key(pk: &str, sk: &str) -> String {
    format!("{pk}\0{sk}")
}

fn key_of(item: &Value) -> Answer<String> {
    let part = |name: &str, longest: usize| {
        let text = item[name].text("S").filter(|text| (1..=longest).contains(&text.len()));
        text.ok_or_else(|| {
            Refusal::invalid(format!("The key {name} must be a string of 1 to {longest} bytes"))
        })
    };
    Ok(item_key(part("pk", 2048)?, part("sk", 1024)?))
}

fn bare_key(key: &Value) -> Answer<String> {
    let bare = key.as_object().is_some_and(|parts| parts.len() == 2);
    require!(bare, _, "The provided key element does not match the schema");
    key_of(key)
}

/// The bytes of an item's names and values.
fn size(attributes: &Value) -> usize {
    fn value_size(value: &Value) -> usize {
        match value.as_object().and_then(|typed| typed.values().next()) {
            Some(Value::String(text)) => text.len(),
            Some(Value::Array(items)) => {
                items.iter().map(|i| i.as_str().map_or_else(|| value_size(i), str::len)).sum()
            }
            Some(map @ Value::Object(_)) => size(map),
            _ => 1,
        }
    }
    attributes.as_object().into_iter().flatten().map(|(name, value)| name.len() + value_size(value)).sum()
}

fn check_table(name: &str) -> Answer<()> {
    require!(name == TABLE, "ResourceNotFoundException", "Requested resource not found");
    Ok(())
}

/// A batch's requests, by table.
fn request_items(params: &Value) -> Answer<&Value> {
    let tables = &params["RequestItems"];
    tables.as_object().into_iter().flatten().try_for_each(|(table, _)| check_table(table))?;
    Ok(tables)
}

fn read_moment(account: &Account, params: &Value) -> Timestamp {
    if params.flag("ConsistentRead") == Some(true) { LATEST } else { account.read_moment() }
}

fn project(item: &Value, names: Option<&[String]>) -> Value {
    names.map_or_else(|| item.clone(), |names| names.iter().map(|name| (name, item[name].clone())).collect())
}

/// The items that exist under `keys`.
fn get(account: &Account, params: &Value, keys: &[Value]) -> Answer<Vec<Value>> {
    let mut expressions = Expressions::new(params);
    let names = expressions.projection()?;
    expressions.finish()?;
    let (moment, keys) =
        (read_moment(account, params), keys.iter().map(bare_key).collect::<Answer<Vec<_>>>()?);
    Ok(keys
        .iter()
        .filter_map(|key| account.items.at(key, moment))
        .map(|i| project(i, names.as_deref()))
        .collect())
}

fn batch_get(account: &Account, params: &Value) -> Answer {
    let request = &request_items(params)?[TABLE];
    let keys = request.list("Keys");
    require!((1..=100).contains(&keys.len()), _, "BatchGetItem takes 1 to 100 keys");
    let distinct = keys.iter().map(bare_key).collect::<Answer<BTreeSet<_>>>()?;
    require!(distinct.len() == keys.len(), _, "Provided list of item keys contains duplicates");
    let (read, left) = keys.split_at(account.short_page(keys.len()).unwrap_or(keys.len()).max(1));
    let mut unprocessed = json!({});
    if !left.is_empty() {
        unprocessed[TABLE] = request.clone();
        unprocessed[TABLE]["Keys"] = left.into();
    }
    // The items are returned in reverse, because DynamoDB promises no order and callers must not rely on one.
    let items: Value = get(account, request, read)?.into_iter().rev().collect();
    Ok(json!({"Responses": {TABLE: items}, "UnprocessedKeys": unprocessed}))
}

/// BatchWriteItem. One invalid request fails the whole batch. In a valid batch, each request is processed or
/// left unprocessed on its own.
fn batch_write(account: &mut Account, params: &Value) -> Answer {
    let requests = request_items(params)?.list(TABLE);
    require!((1..=25).contains(&requests.len()), _, "BatchWriteItem takes 1 to 25 requests");
    let mut writes = Vec::new();
    for request in requests {
        let item = request["PutRequest"].get("Item");
        let key = item.map_or_else(|| bare_key(&request["DeleteRequest"]["Key"]), key_of)?;
        check_item(item)?;
        require!(
            writes.iter().all(|(other, _)| *other != key),
            _,
            "Provided list of item keys contains duplicates"
        );
        writes.push((key, item));
    }
    let done = account.short_page(requests.len()).unwrap_or(requests.len()).max(1);
    for (key, item) in &writes[..done] {
        write(account, &json!({}), key, *item)?;
    }
    let left = &requests[done..];
    Ok(json!({"UnprocessedItems": if left.is_empty() { json!({}) } else { json!({TABLE: left}) }}))
}

fn check_item(item: Option<&Value>) -> Answer<()> {
    require!(item.map_or(0, size) <= LARGEST_ITEM, _, "Item size has exceeded the maximum allowed size");
    for value in item.and_then(Value::as_object).into_iter().flat_map(|item| item.values()) {
        require!(["SS", "NS", "BS"].iter().all(|set| value[set] != json!([])), _, "A set may not be empty");
        require!(value.text("N").is_none_or(|n| n.parse::<f64>().is_ok()), _, "A value is not a number");
    }
    Ok(())
}

/// Puts `item` under `key`, or deletes the key's item if `item` is `None`.
fn write(account: &mut Account, params: &Value, key: &str, item: Option<&Value>) -> Answer {
    check_item(item)?;
    let mut expressions = Expressions::new(params);
    let condition = expressions.condition("ConditionExpression")?;
    expressions.finish()?;
    let old = account.items.get(key);
    let old_if_asked = |option: &str| old.filter(|_| params[option] == "ALL_OLD").cloned();
    if condition.is_some_and(|condition| !condition.holds(old.unwrap_or(&Value::Null))) {
        let item = old_if_asked("ReturnValuesOnConditionCheckFailure").map(Box::new);
        return Err(Refusal {
            item,
            ..Refusal::new("ConditionalCheckFailedException", "The conditional request failed")
        });
    }
    let reply = json!({"Attributes": old_if_asked("ReturnValues")});
    if !account.pretending {
        account.items.write(key, item.cloned(), account.now);
    }
    Ok(reply)
}

/// The least and the greatest key that a key condition can accept.
fn key_range(condition: &Condition) -> Option<(String, String)> {
    fn bound<'a>(attribute: &Operand, name: &str, value: &'a Operand) -> Option<&'a str> {
        match (attribute, value) {
            (Operand::Attribute(given), Operand::Value(value)) if given == name => {
                value.text("S").filter(|s| !s.is_empty())
            }
            _ => None,
        }
    }
    fn partition(condition: &Condition) -> Option<&str> {
        match condition {
            Condition::Compare(attribute, operator, value) if operator == "=" => {
                bound(attribute, "pk", value)
            }
            _ => None,
        }
    }
    let (pk, sort) = match condition {
        Condition::And(left, right) => match partition(left) {
            Some(pk) => (pk, Some(&**right)),
            None => (partition(right)?, Some(&**left)),
        },
        _ => (partition(condition)?, None),
    };
    let (low, high) = match sort {
        None => ("", ""),
        Some(Condition::Between(sk, low, high)) => (bound(sk, "sk", low)?, bound(sk, "sk", high)?),
        Some(Condition::BeginsWith(sk, prefix)) => bound(sk, "sk", prefix).map(|prefix| (prefix, prefix))?,
        Some(Condition::Compare(sk, operator, value)) => match (operator.as_str(), bound(sk, "sk", value)?) {
            ("=", value) => (value, value),
            ("<" | "<=", value) => ("", value),
            (">" | ">=", value) => (value, ""),
            _ => return None,
        },
        Some(_) => return None,
    };
    Some((item_key(pk, low), format!("{}{}", item_key(pk, high), char::MAX)))
}

fn query(account: &Account, params: &Value) -> Answer {
    require!(!params.has("IndexName"), _, "The table does not have the specified index");
    let mut expressions = Expressions::new(params);
    let condition = expressions.condition("KeyConditionExpression")?;
    let (filter, names) = (expressions.condition("FilterExpression")?, expressions.projection()?);
    expressions.finish()?;
    let unsupported = || Refusal::invalid("Query key condition not supported");
    let condition = condition.ok_or_else(unsupported)?;
    let (mut low, mut high) = key_range(&condition).ok_or_else(unsupported)?;
    let forward = params.flag("ScanIndexForward") != Some(false);
    let start = params.get("ExclusiveStartKey").map(bare_key).transpose()?;
    if let Some(start) = &start {
        require!((&low..=&high).contains(&start), _, "The provided starting key is outside query boundaries");
        *(if forward { &mut low } else { &mut high }) = start.clone();
    }
    let range = account.items.between(&low, &high, read_moment(account, params));
    let range: Box<dyn Iterator<Item = _>> = if forward { Box::new(range) } else { Box::new(range.rev()) };
    let limit = params.number("Limit", 1..=i32::MAX as usize)?.unwrap_or(usize::MAX);
    let (mut page, mut bytes, mut cut) = (Vec::new(), 0, false);
    for (_, item) in range.filter(|(key, item)| Some(*key) != start.as_deref() && condition.holds(item)) {
        page.push(item);
        bytes += size(item);
        // A full page has a `LastEvaluatedKey` even when no item follows it.
        cut = page.len() == limit || bytes >= LARGEST_PAGE;
        if cut {
            break;
        }
    }
    if let Some(short) = account.short_page(page.len()) {
        page.truncate(short.max(1));
        cut = true;
    }
    let last = page.last().filter(|_| cut).map(|item| json!({"pk": item["pk"], "sk": item["sk"]}));
    let kept = page.iter().filter(|item| filter.as_ref().is_none_or(|filter| filter.holds(item)));
    let items: Vec<_> = kept.map(|item| project(item, names.as_deref())).collect();
    let (count, items) = (items.len(), (params["Select"] != "COUNT").then_some(items));
    Ok(json!({"Count": count, "ScannedCount": page.len(), "Items": items, "LastEvaluatedKey": last}))
}

pub fn answer(account: &mut Account, action: &str, params: &Value) -> Answer {
    match action {
        "BatchGetItem" => return batch_get(account, params),
        "BatchWriteItem" => return batch_write(account, params),
        _ => {}
    }
    check_table(params.need("TableName")?)?;
    match action {
        "GetItem" => Ok(json!({"Item": get(account, params, std::slice::from_ref(&params["Key"]))?.pop()})),
        "PutItem" => write(account, params, &key_of(&params["Item"])?, Some(&params["Item"])),
        "DeleteItem" => write(account, params, &bare_key(&params["Key"])?, None),
        "Query" => query(account, params),
        _ => Err(Refusal::unknown(action)),
    }
}
