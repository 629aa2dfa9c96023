//! What `doctor` asks about the ways into a cluster.

use super::reply::required;
use super::{Api, Aws, Failure};

impl Aws {
    /// Returns `API`, `API_AND_CONFIG_MAP` or `CONFIG_MAP`, and the cluster's ARN.
    pub async fn authentication_mode(&self, cluster: &str) -> Result<(String, String), Failure> {
        let api = Api::DescribeCluster;
        let request = self.eks().describe_cluster().name(cluster);
        let described = required(api, "cluster", self.call(api, || request.clone().send()).await?.cluster)?;
        // A cluster that is older than access entries may have no such setting.
        let mode = described.access_config().and_then(|config| config.authentication_mode());
        Ok((mode.map_or("CONFIG_MAP", |mode| mode.as_str()).into(), required(api, "arn", described.arn)?))
    }
}
