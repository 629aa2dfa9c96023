//! The DynamoDB calls that read and write the table's rows.

use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::Builder;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::types::AttributeValue::{self, N, S};
use aws_sdk_dynamodb::types::{
    DeleteRequest, KeysAndAttributes, PutRequest, ReturnValuesOnConditionCheckFailure, WriteRequest,
};
use futures_util::future::try_join_all;

use super::reply::required;
use super::{Api, Failure, Fault, Hub, Key, Page};
use crate::batch::attempt_all;

type Attributes = HashMap<String, AttributeValue>;

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub key: Key,
    pub version: u32,
    /// A random value for each write. If a response is lost, the retry uses it to recognise its own write.
    pub revision: String,
    /// JSON.
    pub data: String,
    /// Seconds since the epoch, for the table's TTL.
    pub expires: i64,
}

impl Row {
    fn of(item: &Attributes) -> Self {
        let text = |name| match item.get(name) {
            Some(S(text) | N(text)) => text.clone(),
            _ => String::new(),
        };
        Self {
            key: Key::new(text("pk"), text("sk")),
            version: text("v").parse().unwrap_or_default(),
            revision: text("rev"),
            data: text("data"),
            expires: text("expires").parse().unwrap_or(i64::MAX),
        }
    }

    fn attributes(&self) -> Attributes {
        let mut item = key_attributes(&self.key);
        item.extend([
            ("v".into(), N(self.version.to_string())),
            ("rev".into(), S(self.revision.clone())),
            ("data".into(), S(self.data.clone())),
            ("expires".into(), N(self.expires.to_string())),
        ]);
        item
    }
}

fn key_attributes(key: &Key) -> Attributes {
    [("pk".into(), S(key.pk.clone())), ("sk".into(), S(key.sk.clone()))].into()
}

/// Returns the entry for undrift's one table from a batch response, which is keyed by table name.
fn of_table<T>(tables: Option<HashMap<String, T>>) -> impl Iterator<Item = T> {
    tables.into_iter().flat_map(HashMap::into_values)
}

impl Hub {
    fn dynamodb(&self) -> &Client {
        self.0.shared.dynamodb.get_or_init(|| {
            // The DynamoDB client turns the SDK's retries back on unless they are disabled in its own config.
            let config = Builder::from(&self.0.shared.config).retry_config(RetryConfig::disabled());
            Client::from_conf(config.build())
        })
    }

    pub(super) async fn get_rows(&self, table: &str, keys: &[Key]) -> Result<Vec<Row>, Failure> {
        Ok(try_join_all(keys.chunks(100).map(|keys| self.get_batch(table, keys))).await?.concat())
    }

    async fn get_batch(&self, table: &str, keys: &[Key]) -> Result<Vec<Row>, Failure> {
        let mut rows = Vec::new();
        let get = async |keys| {
            let batch = KeysAndAttributes::builder().set_keys(Some(keys)).consistent_read(true).build();
            let request =
                self.dynamodb().batch_get_item().request_items(table, batch.expect("the keys are set"));
            let output = self.0.call(Api::BatchGetItem, || request.clone().send()).await?;
            for item in required(Api::BatchGetItem, "Responses", output.responses)?.into_values().flatten() {
                required(Api::BatchGetItem, "key for an item", item.get("pk").and(item.get("sk")))?;
                rows.push(Row::of(&item));
            }
            Ok(of_table(output.unprocessed_keys).flat_map(|rest| rest.keys).collect())
        };
        self.send_until_done(Api::BatchGetItem, keys.iter().map(key_attributes).collect(), get).await?;
        Ok(rows)
    }

    /// Writes the rows, whose keys must all differ. If one batch fails, the others are still sent.
    pub(super) async fn put_rows(&self, table: &str, rows: &[Row]) -> Result<(), Failure> {
        let write = |row: &Row| {
            let put = PutRequest::builder().set_item(Some(row.attributes())).build();
            WriteRequest::builder().put_request(put.expect("the item is set")).build()
        };
        self.write_batches(table, rows.iter().map(write).collect()).await
    }

    pub(super) async fn delete_rows(&self, table: &str, keys: &[Key]) -> Result<(), Failure> {
        let write = |key: &Key| {
            let delete = DeleteRequest::builder().set_key(Some(key_attributes(key))).build();
            WriteRequest::builder().delete_request(delete.expect("the key is set")).build()
        };
        self.write_batches(table, keys.iter().map(write).collect()).await
    }

    async fn write_batches(&self, table: &str, writes: Vec<WriteRequest>) -> Result<(), Failure> {
        let send = async |writes| {
            let request = self.dynamodb().batch_write_item().request_items(table, writes);
            let output = self.0.call(Api::BatchWriteItem, || request.clone().send()).await?;
            Ok(of_table(output.unprocessed_items).flatten().collect())
        };
        attempt_all(
            writes.chunks(25).map(|batch| self.send_until_done(Api::BatchWriteItem, batch.to_vec(), send)),
        )
        .await
    }

    /// Repeats a batch call until nothing is left unprocessed. `send` returns the unprocessed items. Fails
    /// after four calls that made no progress.
    async fn send_until_done<T>(
        &self,
        api: Api,
        mut left: Vec<T>,
        mut send: impl AsyncFnMut(Vec<T>) -> Result<Vec<T>, Failure>,
    ) -> Result<(), Failure> {
        let mut fruitless = 0;
        while fruitless < 4 {
            let asked = left.len();
            left = send(left).await?;
            if left.is_empty() {
                return Ok(());
            }
            fruitless += u32::from(left.len() == asked);
            self.0.dither(Duration::from_millis(20 << fruitless)).await;
        }
        Err(Failure::new(api, Fault::Throttled, "DynamoDB left part of the batch unprocessed"))
    }

    /// Writes the row if its stored revision is `expected`. Otherwise returns `Ok(Err(current))`, with the
    /// stored row if there is one.
    pub(super) async fn swap_row(
        &self,
        table: &str,
        row: &Row,
        expected: Option<&str>,
    ) -> Result<Result<(), Option<Row>>, Failure> {
        let request = self
            .dynamodb()
            .put_item()
            .table_name(table)
            .set_item(Some(row.attributes()))
            .expression_attribute_values(":new", S(row.revision.clone()))
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let request = match expected {
            Some(old) => request
                .condition_expression("rev = :old OR rev = :new")
                .expression_attribute_values(":old", S(old.into())),
            None => request.condition_expression("attribute_not_exists(pk) OR rev = :new"),
        };
        self.0
            .call(Api::PutItem, || async {
                let Err(error) = request.clone().send().await else { return Ok(Ok(())) };
                match error.as_service_error() {
                    Some(PutItemError::ConditionalCheckFailedException(lost)) => {
                        Ok(Err(lost.item().map(Row::of)))
                    }
                    _ => Err(error),
                }
            })
            .await
    }

    pub(super) async fn put_row(&self, table: &str, row: &Row) -> Result<(), Failure> {
        let request = self.dynamodb().put_item().table_name(table).set_item(Some(row.attributes()));
        self.0.call(Api::PutItem, || request.clone().send()).await.map(drop)
    }

    pub(super) async fn delete_row(&self, table: &str, key: &Key) -> Result<(), Failure> {
        let request = self.dynamodb().delete_item().table_name(table).set_key(Some(key_attributes(key)));
        self.0.call(Api::DeleteItem, || request.clone().send()).await.map(drop)
    }

    pub(super) async fn query_rows(
        &self,
        table: &str,
        pk: &str,
        [from, to]: [&str; 2],
        limit: i32,
        after: Option<String>,
    ) -> Result<Page<Row>, Failure> {
        let request = self
            .dynamodb()
            .query()
            .table_name(table)
            .key_condition_expression("pk = :pk AND sk BETWEEN :first AND :last")
            .expression_attribute_values(":pk", S(pk.into()))
            .expression_attribute_values(":first", S(from.into()))
            .expression_attribute_values(":last", S(to.into()))
            .consistent_read(true)
            .limit(limit)
            .set_exclusive_start_key(after.map(|sk| key_attributes(&Key::new(pk, sk))));
        let output = self.0.call(Api::Query, || request.clone().send()).await?;
        let next = output.last_evaluated_key().map(|key| Row::of(key).key.sk);
        Ok(Page::new(required(Api::Query, "Items", output.items)?.iter().map(Row::of).collect(), next))
    }
}
