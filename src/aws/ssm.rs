//! Reading documents from Parameter Store.

use aws_sdk_ssm::Client;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Api, Aws, Failure, Page};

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

fn parameters(read: Option<Vec<aws_sdk_ssm::types::Parameter>>) -> Vec<Parameter> {
    let convert = |parameter: aws_sdk_ssm::types::Parameter| Parameter {
        secure: parameter.r#type == Some(aws_sdk_ssm::types::ParameterType::SecureString),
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
}
