//! Gathers the settings from `config.toml` and the environment, in that order, and applies them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use potluck_proto::limits;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::nearest;
use crate::keys::{KEYS, Key};
use crate::secret::parse_secret;
use crate::value::{Shape, Value};
use crate::{CONFIG_FILE, Config, ConfigError, Origin};

type Setting = (&'static Key, Value);

impl Config {
    /// Reads `home`'s `config.toml`, if it has one, under this process's `POTLUCK_SECTION__KEY` variables.
    pub fn load(home: &Path) -> Result<Self, ConfigError> {
        Self::load_with(home, std::env::vars_os())
    }

    pub fn load_with(
        home: &Path,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let path = home.join(CONFIG_FILE);
        let text = match read_text(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => String::new(),
            text => text.map_err(ConfigError::io("read", &path))?,
        };
        let (mut config, secret_setting) = Self::gather(&path, &text, environment)?;
        if let (Some(file), Some(setting)) = (&mut config.grid.secret_file, secret_setting) {
            *file = home.join(&file);
            config.origins.0.insert("grid.secret".into(), Origin::File { path: file.clone(), line: 1 });
            config.grid.secret = Some(read_secret(file).map_err(|problem| setting.fault(problem))?);
        }
        Ok(config)
    }

    /// Reads one file by itself: no variables, and not the secret's file that it may name.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = read_text(path).map_err(ConfigError::io("read", path))?;
        Ok(Self::gather(path, &text, [])?.0)
    }

    /// Also returns the setting that names the secret.
    fn gather(
        path: &Path,
        text: &str,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<(Self, Option<Value>), ConfigError> {
        let mut config = Self::default();
        let (mut secret_setting, mut shape_setting) = (None, None);
        for source in [Document::new(path, text).settings()?, variables(environment)?] {
            if let Some(setting) = the_secret(&source)? {
                (config.grid.secret, config.grid.secret_file) = (None, None);
                config.origins.0.retain(|key, _| !key.starts_with("grid.secret"));
                secret_setting = Some(setting.clone());
            }
            for (key, value) in &source {
                (key.apply)(&mut config, value)?;
                config.origins.0.insert(format!("{}.{}", key.section, key.name), value.origin.clone());
                if matches!(key.name, "f_min" | "f_max") {
                    shape_setting = Some(value.clone());
                }
            }
        }
        let shape = config.discovery.shape;
        if let Some(setting) = shape_setting.filter(|_| !shape.is_within_limits()) {
            let (least, most) = (shape.f_min, shape.f_min + limits::INDEX_DIVISIONS);
            return Err(setting.fault(format!("with f_min = {least}, set f_max from {least} to {most}")));
        }
        config.resources.counted.retain(|_, count| *count > 0);
        Ok((config, secret_setting))
    }
}

/// Whichever of `secret` and `secret_file` a source sets. It overrides both of an earlier source.
fn the_secret(source: &[Setting]) -> Result<Option<&Value>, ConfigError> {
    let mut set = source.iter().filter(|(key, value)| {
        matches!(key.name, "secret" | "secret_file") && value.text().is_ok_and(|text| !text.is_empty())
    });
    match (set.next(), set.next()) {
        (_, Some((_, second))) => Err(second.fault("set either secret or secret_file, not both")),
        (first, None) => Ok(first.map(|(_, value)| value)),
    }
}

fn read_secret(path: &Path) -> Result<[u8; 32], String> {
    let next = "copy it from a member of the grid";
    let text = read_text(path).map_err(|cause| format!("cannot read {}: {cause}; {next}", path.display()))?;
    parse_secret(&text).ok_or_else(|| format!("{} does not hold 64 hex digits; {next}", path.display()))
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limits::CONFIG_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} bytes", limits::CONFIG_BYTES)));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

fn variables(
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<Setting>, ConfigError> {
    let mut settings = Vec::new();
    for (variable, text) in environment {
        let variable = variable.to_string_lossy();
        let Some((section, name)) = variable.strip_prefix("POTLUCK_").and_then(|rest| rest.split_once("__"))
        else {
            continue;
        };
        let origin = Origin::Variable(variable.to_string());
        let key = find_key(&section.to_lowercase(), &name.to_lowercase()).map_err(|guess| {
            let guess = format!("POTLUCK_{}__{}", guess.section, guess.name).to_uppercase();
            origin.fault(format_args!("unknown setting; did you mean {guess}?"))
        })?;
        let text = text.into_string().map_err(|_| origin.fault("the value is not UTF-8 text"))?;
        settings.push((key, Value { setting: title(key), origin, shape: Shape::Text(text) }));
    }
    Ok(settings)
}

/// The error is the key that was most likely meant: one of that name elsewhere, or else the most alike.
fn find_key(section: &str, name: &str) -> Result<&'static Key, &'static Key> {
    if let Some(key) = KEYS.iter().find(|key| key.section == section && key.name == name) {
        return Ok(key);
    }
    let alike = |typed: &str, real: &str| strsim::jaro_winkler(&typed.to_lowercase(), real);
    let likeness = |key: &Key| 8.0 * alike(name, key.name) + alike(section, key.section);
    Err(KEYS.iter().fold(&KEYS[0], |best, key| if likeness(key) > likeness(best) { key } else { best }))
}

fn title(key: &Key) -> String {
    format!("[{}] {}", key.section, key.name)
}

struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn origin(&self, offset: usize) -> Origin {
        Origin::File { path: self.path.into(), line: self.line_ends.partition_point(|end| *end < offset) + 1 }
    }

    fn settings(&self) -> Result<Vec<Setting>, ConfigError> {
        // The parser's own report quotes the line, which may hold the secret.
        let root = DeTable::parse(self.text).map_err(|error| {
            let origin = self.origin(error.span().map_or(0, |span| span.start));
            origin.fault(format_args!("not valid TOML: {}", error.message()))
        })?;
        let mut settings = Vec::new();
        for (section, content) in root.get_ref() {
            for (name, value) in self.section(section, content.get_ref())? {
                let (section, typed) = (section.get_ref(), name.get_ref());
                let key = find_key(section, typed).map_err(|guess| {
                    let guess = title(guess);
                    let problem = format!("unknown key {typed:?} in [{section}]; did you mean {guess}?");
                    self.origin(name.span().start).fault(problem)
                })?;
                settings.push((key, self.value(key, value)));
            }
        }
        Ok(settings)
    }

    fn section<'t>(
        &self,
        name: &Spanned<impl AsRef<str>>,
        content: &'t DeValue<'a>,
    ) -> Result<&'t DeTable<'a>, ConfigError> {
        let typed = name.get_ref().as_ref();
        let guess = nearest(typed, KEYS, |key| key.section.into()).map_or("", |key| key.section);
        let problem = match content {
            DeValue::Table(table) if guess == typed => return Ok(table),
            DeValue::Table(_) => format!("unknown section [{typed}]; did you mean [{guess}]?"),
            _ if guess == typed => format!("{typed} is a section; begin it with the line [{typed}]"),
            _ => {
                let guess = title(find_key("", typed).unwrap_or_else(|guess| guess));
                format!("{typed:?} is outside any section; did you mean {guess}?")
            }
        };
        Err(self.origin(name.span().start).fault(problem))
    }

    fn value(&self, key: &Key, value: &Spanned<DeValue<'_>>) -> Value {
        let shape = match value.get_ref() {
            DeValue::Array(items) => Shape::List(items.iter().map(|item| self.value(key, item)).collect()),
            DeValue::Table(table) => Shape::Table(
                table
                    .iter()
                    .map(|(name, item)| (name.get_ref().to_string(), self.value(key, item)))
                    .collect(),
            ),
            DeValue::String(text) => Shape::Text(text.to_string()),
            _ => Shape::Text(self.text[value.span()].replace('_', "")),
        };
        Value { setting: title(key), origin: self.origin(value.span().start), shape }
    }
}
