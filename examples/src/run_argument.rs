//! How commands name a stored run.

use std::str::FromStr;

use anyhow::{Context, Result};
use paseo_engine::store::RunQuery;
use paseo_engine::{Engine, RunId};

#[derive(Debug, Clone, Copy)]
pub(crate) enum RunArgument {
    Id(RunId),
    Last,
}

impl FromStr for RunArgument {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "last" => Ok(Self::Last),
            id => id.parse().map(Self::Id).map_err(|_| "give `last`, or an id that `paseo-flow runs` lists"),
        }
    }
}

impl RunArgument {
    pub(crate) async fn resolve(self, engine: &Engine) -> Result<RunId> {
        match self {
            Self::Id(id) => Ok(id),
            Self::Last => {
                let newest = engine.runs(&RunQuery { limit: 1, ..RunQuery::default() }).await?;
                Ok(newest.first().context("there are no runs yet")?.id)
            }
        }
    }
}
