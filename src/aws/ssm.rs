//! Documents in Parameter Store.

use aws_sdk_ssm::Client;
use aws_sdk_ssm::types::{ParameterStringFilter, ParameterType};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::failure::found;
use super::{Api, Aws, Failure, Fault, Page};

/// The most that either call takes or gives at once.
const PAGE: usize = 10;

/// Not `Debug`: the text may hold user data.
#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    pub text: String,
    pub version: i64,
    pub secure: bool,
}

/// How a parameter is to be stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sealing {
    Plain,
    /// A SecureString, under this KMS key or else the account's default.
    Secure(Option<String>),
}

fn parameters(read: Option<Vec<aws_sdk_ssm::types::Parameter>>) -> Vec<Parameter> {
    let convert = |parameter: aws_sdk_ssm::types::Parameter| Parameter {
        secure: parameter.r#type == Some(ParameterType::SecureString),
        name: parameter.name.unwrap_or_default(),
        text: parameter.value.unwrap_or_default(),
        version: parameter.version,
    };
    read.into_iter().flatten().map(convert).collect()
}

impl Aws {
    pub(super) fn ssm(&self) -> &Client {
        self.shared.ssm.get_or_init(|| Client::new(&self.shared.config))
    }

    /// Those of `names` that exist. A name may end in `:VERSION`.
    pub async fn parameters(&self, names: &[String]) -> Result<Vec<Parameter>, Failure> {
        let read = async |names: &[String]| {
            let request = self.ssm().get_parameters().set_names(Some(names.to_vec())).with_decryption(true);
            Ok(parameters(self.call(Api::GetParameters, || request.clone().send()).await?.parameters))
        };
        stream::iter(names.chunks(PAGE)).map(read).buffered(4).try_concat().await
    }

    pub async fn parameters_under(&self, path: &str) -> Result<Vec<Parameter>, Failure> {
        Page::all(async |token| self.parameter_page(path, token).await).await
    }

    pub async fn parameter_page(
        &self,
        path: &str,
        token: Option<String>,
    ) -> Result<Page<Parameter>, Failure> {
        let request = self
            .ssm()
            .get_parameters_by_path()
            .path(path)
            .recursive(true)
            .with_decryption(true)
            .max_results(PAGE as i32)
            .set_next_token(token);
        let output = self.call(Api::GetParametersByPath, || request.clone().send()).await?;
        Ok(Page::new(parameters(output.parameters), output.next_token))
    }

    /// A write that names no key moves a SecureString to the default one, so its key is looked up.
    pub async fn sealing(&self, parameter: &Parameter) -> Result<Sealing, Failure> {
        if !parameter.secure {
            return Ok(Sealing::Plain);
        }
        let filter = ParameterStringFilter::builder().key("Name").option("Equals").values(&parameter.name);
        let filter = filter.build().expect("the key is set");
        let read = async |token| {
            let request =
                self.ssm().describe_parameters().parameter_filters(filter.clone()).set_next_token(token);
            let output = self.call(Api::DescribeParameters, || request.clone().send()).await?;
            Ok(Page::new(output.parameters.unwrap_or_default(), output.next_token))
        };
        Ok(Sealing::Secure(Page::all(read).await?.pop().and_then(|described| described.key_id)))
    }

    pub async fn put_parameter(
        &self,
        name: &str,
        text: &str,
        sealing: &Sealing,
        overwrite: bool,
    ) -> Result<(), Failure> {
        let request = self.ssm().put_parameter().name(name).value(text).overwrite(overwrite);
        let request = match sealing {
            Sealing::Plain => request.r#type(ParameterType::String),
            Sealing::Secure(key) => request.r#type(ParameterType::SecureString).set_key_id(key.clone()),
        };
        match self.call(Api::PutParameter, || request.clone().send()).await {
            // It may be ours, from an attempt whose reply was lost.
            Err(failure) if failure.fault == Fault::Exists => {
                let stored = self.parameters(&[name.into()]).await?;
                if stored.iter().any(|stored| stored.text == text) { Ok(()) } else { Err(failure) }
            }
            result => result.map(drop),
        }
    }

    pub async fn delete_parameter(&self, name: &str) -> Result<(), Failure> {
        let request = self.ssm().delete_parameter().name(name);
        found(self.call(Api::DeleteParameter, || request.clone().send()).await).map(drop)
    }
}
