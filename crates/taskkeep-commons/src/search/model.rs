//! The sentence-embedding model, run in process on the CPU. Nothing here touches the network.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use etcetera::BaseStrategy;
use tokenizers::{Tokenizer, TruncationParams};

pub(crate) const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const FILES: [&str; 3] = ["config.json", "tokenizer.json", WEIGHTS];
/// A post's gist is in its opening, and the cost grows with every token.
const MAX_TOKENS: usize = 128;
/// More than those tokens can cover, so that a long post is not tokenised in vain.
const MAX_BYTES: usize = 4000;

pub(crate) struct Model {
    bert: BertModel,
    tokenizer: Tokenizer,
    /// Of the weights. Vectors from different models cannot be compared.
    pub(crate) sha256: String,
}

/// Where `fetch-model` puts it.
pub(crate) fn default_folder() -> anyhow::Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?.cache_dir().join("taskkeep/models/all-MiniLM-L6-v2"))
}

/// In our cache, or else in the one that Hugging Face's own tools fill.
pub(crate) fn cached() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = variable("HF_HOME").or_else(|| {
        Some(etcetera::base_strategy::Xdg::new().ok()?.cache_dir().join("huggingface"))
    });
    let hub = variable("HF_HUB_CACHE").or_else(|| Some(home?.join("hub")));
    let snapshots = hub.and_then(|hub| {
        fs::read_dir(hub.join(format!("models--{}/snapshots", REPOSITORY.replace('/', "--")))).ok()
    });
    let theirs = snapshots.into_iter().flatten().flatten().map(|snapshot| snapshot.path());
    default_folder()
        .into_iter()
        .chain(theirs)
        .find(|folder| FILES.iter().all(|file| folder.join(file).is_file()))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

impl Model {
    pub(crate) fn load(folder: &Path) -> anyhow::Result<Self> {
        Self::read(folder).with_context(|| {
            format!("cannot load the search model in {0}; `taskkeep commons fetch-model --model {0}` downloads it", folder.display())
        })
    }

    fn read(folder: &Path) -> anyhow::Result<Self> {
        let [config, tokenizer, weights] =
            FILES.map(|file| fs::read(folder.join(file)).context(file));
        let config: Config = serde_json::from_slice(&config?).context("config.json")?;
        let mut tokenizer = Tokenizer::from_bytes(tokenizer?)
            .map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        let truncation = TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() };
        tokenizer
            .with_padding(None)
            .with_truncation(Some(truncation))
            .map_err(|error| anyhow!(error))?;
        let weights = weights?;
        let mut tensors = candle_core::safetensors::load_buffer(&weights, &Device::Cpu)?;
        for (name, tensor) in &mut tensors {
            // A linear layer multiplies by its transpose. Laid out that way, it is read in order.
            if name.contains("encoder.") && tensor.rank() == 2 {
                *tensor = tensor.t()?.contiguous()?.t()?;
            }
        }
        let bert =
            BertModel::load(VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu), &config)?;
        Ok(Self { bert, tokenizer, sha256: sha256(&weights) })
    }

    /// A unit vector: the mean of the tokens' vectors.
    pub(crate) fn embed(&self, text: &str) -> anyhow::Result<Vec<f32>> {
        let encoding = self
            .tokenizer
            .encode(&text[..text.floor_char_boundary(MAX_BYTES)], true)
            .map_err(|error| anyhow!(error))?;
        let ids = Tensor::new(encoding.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        unit(self.bert.forward(&ids, &ids.zeros_like()?, None)?.mean(1)?.squeeze(0)?.to_vec1()?)
    }

    /// Halfway between the title alone and the whole post, since a pasted log would drown the
    /// title, and a title can leave things out.
    pub(crate) fn embed_post(&self, title: &str, body: &str) -> anyhow::Result<Vec<f32>> {
        let of_title = self.embed(title)?;
        if body.trim().is_empty() {
            return Ok(of_title);
        }
        let of_whole = self.embed(&format!("{title}\n{body}"))?;
        unit(of_title.iter().zip(of_whole).map(|(a, b)| a + b).collect())
    }
}

fn unit(vector: Vec<f32>) -> anyhow::Result<Vec<f32>> {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
    if !length.is_normal() {
        bail!("the model gave a vector of length {length}");
    }
    Ok(vector.into_iter().map(|value| value / length).collect())
}
