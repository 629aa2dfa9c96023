//! The Lambda function.

use std::cell::OnceCell;
use std::time::Duration;

use jiff::Timestamp;
use lambda_runtime::{Context, Error, LambdaEvent, Runtime, service_fn};
use serde_json::Value;
use undrift::engine::{Engine, Setup};
use undrift::model::Settings;

fn account_and_deadline(context: &Context) -> Result<(String, Timestamp), Error> {
    if let Some(account) = context.invoked_function_arn.split(':').nth(4) {
        return Ok((account.into(), Timestamp::from_millisecond(context.deadline.try_into()?)?));
    }
    // `cargo lambda watch` sends a placeholder for the ARN, and the time allowed for the deadline.
    let account = std::env::var("AWS_ACCOUNT_ID")
        .map_err(|_| "the function's ARN names no account: set AWS_ACCOUNT_ID")?;
    Ok((account, Timestamp::now().checked_add(Duration::from_millis(context.deadline))?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let settings = Settings::read(|name| std::env::var(name).ok()).map_err(|error| error.to_string())?;
    let config = undrift::aws::function_config().map_err(|error| format!("{error:#}"))?;
    // Made at the first invocation, since Lambda's environment does not name the account.
    let engine = OnceCell::new();
    let handle = async |LambdaEvent { payload, context, .. }: LambdaEvent<Value>| -> Result<Value, Error> {
        let (account, deadline) = account_and_deadline(&context)?;
        let engine = engine.get_or_init(|| {
            Engine::new(Setup {
                config: &config,
                settings: settings.clone(),
                account,
                operator: None,
                seed: fastrand::u64(..),
                log: Box::new(|line| println!("{line}")),
            })
        });
        Ok(engine.handle(payload, deadline).await?)
    };
    Runtime::new(service_fn(&handle)).run().await
}
