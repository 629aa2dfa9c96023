//! The Lambda function.

use std::cell::OnceCell;

use jiff::Timestamp;
use lambda_runtime::{Error, LambdaEvent, Runtime, service_fn};
use serde_json::Value;
use undrift::engine::{Engine, Setup};
use undrift::model::Settings;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let settings = Settings::read(|name| std::env::var(name).ok()).map_err(|error| error.to_string())?;
    let config = undrift::aws::function_config().map_err(|error| format!("{error:#}"))?;
    // Made at the first invocation, since the environment does not name the account.
    let engine = OnceCell::new();
    let handle = async |LambdaEvent { payload, context, .. }: LambdaEvent<Value>| -> Result<Value, Error> {
        let account =
            context.invoked_function_arn.split(':').nth(4).ok_or("the function's ARN names no account")?;
        let engine = engine.get_or_init(|| {
            Engine::new(Setup {
                config: &config,
                settings: settings.clone(),
                account: account.into(),
                operator: None,
                seed: fastrand::u64(..),
                log: Box::new(|line| println!("{line}")),
            })
        });
        let deadline = Timestamp::from_millisecond(context.deadline.try_into()?)?;
        Ok(engine.handle(payload, deadline).await?)
    };
    Runtime::new(service_fn(&handle)).run().await
}
