//! Finds the image that a container starts from. The *standard* one is ours, built from the
//! embedded Dockerfile on a base image. A *named* one is the user's, and is pulled if the engine
//! lacks it.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use bollard::errors::Error as ApiError;
use bollard::query_parameters::{
    BuildImageOptions, CreateImageOptions, ListImagesOptions, RemoveImageOptions,
};
use futures_util::StreamExt as _;
use sha2::{Digest as _, Sha256};

use super::Engine;
use super::engine::{CONFLICT, IF_DOWN, NOT_FOUND, status_of};
use crate::sandbox::instance::ImageDefaults;
use crate::sandbox::wire_spec::normalise;
use crate::sandbox::{Runtime, cleanup};
use detonate_evidence::error::{Context as _, Error, Remedy as _, Result};

const DOCKERFILE: &str = include_str!("../../../docker/Dockerfile");
const REPOSITORY: &str = "detonate-sandbox";

/// On our images, with the ID of the base.
const BASE_LABEL: &str = "detonate.base";

/// How much of a build's output is kept, for its error, or for the versions that it prints last.
const KEPT_LINES: usize = 12;

/// An image that the engine has.
#[derive(Clone, Debug)]
pub(crate) struct Image {
    pub(crate) id: String,
    pub(super) defaults: ImageDefaults,
    labels: HashMap<String, String>,
}

impl Image {
    /// Ours, which is built again only when the Dockerfile or the base has changed.
    pub(crate) fn standard(engine: &Engine, base: &str, skip_build: bool) -> Result<Self> {
        let inputs = Sha256::digest([DOCKERFILE, base].join("\0"));
        let tag = format!("{REPOSITORY}:{}", data_encoding::HEXLOWER.encode(&inputs[..8]));
        let current = || -> Result<Option<Self>> {
            let Some(image) = Self::find(engine, &tag)? else { return Ok(None) };
            let stale = !skip_build
                && Self::find(engine, base)?
                    .is_some_and(|base| image.labels.get(BASE_LABEL) != Some(&base.id));
            Ok((!stale).then_some(image))
        };
        if let Some(image) = current()? {
            return Ok(image);
        }
        if skip_build {
            return Err(missing(&tag));
        }
        let _building = cleanup::lock_image_build()?;
        if let Some(image) = current()? {
            return Ok(image);
        }
        let base_id = Self::named(engine, base, false)
            .remedy("set DETONATE_BASE_IMAGE to a local image with Node, or use --sandbox native")?
            .id;
        log::info!("building the image {tag} from {base}");
        let output = build(engine, DOCKERFILE, &tag, ("BASE", base), log::Level::Info)?;
        let mut labels = format!("FROM {tag}\nLABEL {BASE_LABEL}={base_id}");
        for line in &output {
            if let Some((name, value)) =
                line.strip_prefix("runtime ").and_then(|rest| rest.split_once(' '))
            {
                labels += &format!(" detonate.{name}={value:?}");
            }
        }
        build(engine, &labels, &tag, ("BASE", base), log::Level::Debug)?;
        Self::find(engine, &tag)?.ok_or_else(|| Error::new(format!("the image {tag} is gone")))
    }

    /// The user's, which is pulled if the engine lacks it.
    pub(crate) fn named(engine: &Engine, name: &str, skip_build: bool) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        if name.is_empty() || name.contains("..") || !name.chars().all(plain) {
            return Err(Error::usage(format!("`{name}` is not the name of an image"))
                .remedy("write it as NAME, NAME:TAG or NAME@DIGEST"));
        }
        if let Some(image) = Self::find(engine, name)? {
            return Ok(image);
        }
        if skip_build {
            return Err(missing(name));
        }
        pull(engine, name).context(format!("cannot pull the image {name}")).remedy(format!(
            "check the name; for a private registry, `docker pull {name}` first"
        ))?;
        Self::find(engine, name)?.ok_or_else(|| Error::new(format!("the image {name} is gone")))
    }

    fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        let found = match engine.wait(engine.api.inspect_image(name)) {
            Err(error) if status_of(&error) == Some(NOT_FOUND) => return Ok(None),
            found => found.context(format!("cannot inspect the image {name}")).remedy(IF_DOWN)?,
        };
        let config = found.config.unwrap_or_default();
        let variables = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let defaults = ImageDefaults {
            env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            args: config.cmd.unwrap_or_default(),
            workdir: config.working_dir.filter(|folder| !folder.is_empty()).map(Into::into),
            volumes: config
                .volumes
                .iter()
                .flatten()
                .map(|path| volume(path))
                .collect::<Result<_>>()?,
        };
        let (id, labels) = (found.id.unwrap_or_default(), config.labels.unwrap_or_default());
        Ok(Some(Self { id, defaults, labels }))
    }

    /// `node` or `python`, as the build of our own image found it.
    pub(crate) fn runtime(&self, name: &str) -> Option<Runtime> {
        let (version, program) = self.labels.get(&format!("detonate.{name}"))?.split_once(' ')?;
        Some(Runtime { version: version.to_owned(), program: program.into() })
    }

    /// Removes the images that we built, but for those in use, and counts them.
    pub(crate) fn remove_ours(engine: &Engine) -> Result<usize> {
        let options = ListImagesOptions {
            filters: Some(HashMap::from([("label".into(), vec![BASE_LABEL.into()])])),
            ..Default::default()
        };
        let images = engine.wait(engine.api.list_images(Some(options)));
        let mut removed = 0;
        for image in images.context("cannot list the images").remedy(IF_DOWN)? {
            // An image that a user built on ours has the label too, but a name of its own.
            // Podman gives each name a registry.
            let is_ours = |tag: &&String| {
                let short = tag.split_once("/library/").map_or(&tag[..], |(_, short)| short);
                let short = short.trim_start_matches("localhost/");
                short.split(':').next() == Some(REPOSITORY)
            };
            let names = image.repo_tags.iter().filter(is_ours);
            for name in names {
                match engine.wait(engine.api.remove_image(name, None::<RemoveImageOptions>, None)) {
                    Err(error) if status_of(&error) == Some(CONFLICT) => {
                        log::info!("{name} is in use")
                    }
                    result => {
                        removed += result.map(|_| 1).context(format!("cannot remove {name}"))?
                    }
                }
            }
        }
        Ok(removed)
    }
}

/// The engine leaves a volume out only for a mount whose path is spelled the same.
fn volume(path: &str) -> Result<PathBuf> {
    normalise(Path::new(path)).ok_or_else(|| {
        Error::new(format!("cannot run an image with the volume {path:?}"))
            .remedy("build it with an absolute path that has no `..`")
    })
}

fn missing(name: &str) -> Error {
    Error::new(format!("the engine has no image {name}")).remedy("run once without --skip-build")
}

fn pull(engine: &Engine, name: &str) -> Result<(), ApiError> {
    log::info!("pulling the image {name}");
    // With no tag, the engine would pull every one.
    let tagged = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let options = CreateImageOptions {
        from_image: Some(name.to_owned()),
        tag: (!tagged).then(|| "latest".to_owned()),
        ..Default::default()
    };
    engine.wait(async {
        let mut steps = engine.api.create_image(Some(options), None, None);
        while let Some(step) = steps.next().await.transpose()? {
            if let (Some(layer), Some("Pull complete")) = (&step.id, step.status.as_deref()) {
                log::info!("  pulled the layer {layer}");
            }
        }
        Ok(())
    })
}

/// Builds `dockerfile` as `tag`, logs each step at `level`, and gives the last lines of output.
fn build(
    engine: &Engine,
    dockerfile: &str,
    tag: &str,
    argument: (&str, &str),
    level: log::Level,
) -> Result<VecDeque<String>> {
    let mut header = tar::Header::new_gnu();
    header.set_size(dockerfile.len() as u64);
    header.set_mode(0o644);
    let mut context = tar::Builder::new(Vec::new());
    let packed = context.append_data(&mut header, "Dockerfile", dockerfile.as_bytes());
    let context =
        packed.and_then(|()| context.into_inner()).context("cannot pack the Dockerfile")?;
    let options = BuildImageOptions {
        t: Some(tag.to_owned()),
        buildargs: Some(HashMap::from([(argument.0.to_owned(), argument.1.to_owned())])),
        // A cached step would not print the interpreters' versions.
        nocache: true,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    let mut last = VecDeque::new();
    let built = engine.wait(async {
        let mut steps =
            engine.api.build_image(options, None, Some(bollard::body_full(context.into())));
        while let Some(step) = steps.next().await.transpose()? {
            for line in
                step.stream.iter().flat_map(|text| text.lines()).filter(|line| !line.is_empty())
            {
                let is_step = line.starts_with("Step ") || line.starts_with("STEP ");
                let level = if is_step { level } else { log::Level::Debug };
                log::log!(level, "  {line:.72}");
                last.push_back(line.to_owned());
                last.drain(..last.len().saturating_sub(KEPT_LINES));
            }
        }
        Ok::<_, ApiError>(())
    });
    built.context("cannot build the sandbox's image").map_err(|error| {
        let error = last.iter().fold(error, Error::detail);
        error.remedy("check the engine's network, or use --sandbox native")
    })?;
    Ok(last)
}
