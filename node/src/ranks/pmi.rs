//! PMI-1, through which the processes of an MPI program find each other: a shared table, and a barrier.

use std::collections::HashMap;

use bstr::{BString, ByteSlice};
use parking_lot::Mutex;
use potluck_proto::limits::{PMI_ENTRIES_PER_RANK, PMI_KEY_BYTES, PMI_VALUE_BYTES};
use tokio::sync::Barrier;

pub struct Pmi {
    ranks: u32,
    table: Mutex<HashMap<BString, BString>>,
    barrier: Barrier,
}

pub fn is_request(line: &[u8]) -> bool {
    line.starts_with(b"cmd=") || line.starts_with(b"mcmd=")
}

/// The code, if this is `MPI_Abort`. That must get no answer, or the program would go on.
pub fn abort_code(line: &[u8]) -> Option<i32> {
    let code = || field(line, "exitcode")?.to_str().ok()?.parse().ok();
    (field(line, "cmd")? == b"abort").then(|| code().unwrap_or(1))
}

fn field<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    line.fields().find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

impl Pmi {
    pub fn new(ranks: u32) -> Self {
        // Each rank counts as alone on its machine, since sandboxes share no memory.
        let mapping = ("PMI_process_mapping".into(), format!("(vector,(0,{ranks},1))").into());
        Self { ranks, table: Mutex::new([mapping].into()), barrier: Barrier::new(ranks as usize) }
    }

    pub async fn answer(&self, line: &[u8]) -> BString {
        match field(line, "cmd").unwrap_or_default() {
            b"init" => {
                let status = if field(line, "pmi_version") == Some(b"1") { 0 } else { -1 };
                format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={status}").into()
            }
            b"get_maxes" => {
                format!("cmd=maxes kvsname_max=256 keylen_max={PMI_KEY_BYTES} vallen_max={PMI_VALUE_BYTES}")
                    .into()
            }
            b"get_appnum" => "cmd=appnum appnum=0".into(),
            b"get_my_kvsname" => "cmd=my_kvsname kvsname=potluck".into(),
            b"get_universe_size" => format!("cmd=universe_size size={}", self.ranks).into(),
            b"put" if self.put(line).is_some() => "cmd=put_result rc=0 msg=success".into(),
            b"put" => "cmd=put_result rc=-1 msg=malformed_or_over_the_limits".into(),
            b"get" => {
                match field(line, "key").and_then(|key| self.table.lock().get(key.as_bstr()).cloned()) {
                    Some(value) => [b"cmd=get_result rc=0 msg=success value=", &value[..]].concat().into(),
                    None => "cmd=get_result rc=-1 msg=key_not_found value=unknown".into(),
                }
            }
            b"barrier_in" => {
                self.barrier.wait().await;
                "cmd=barrier_out".into()
            }
            b"finalize" => "cmd=finalize_ack".into(),
            _ => "cmd=error rc=-1 msg=not_supported_by_potluck".into(),
        }
    }

    fn put(&self, line: &[u8]) -> Option<()> {
        let key = field(line, "key").filter(|key| key.len() <= PMI_KEY_BYTES)?;
        let value = field(line, "value").filter(|value| value.len() <= PMI_VALUE_BYTES)?;
        let mut table = self.table.lock();
        (table.len() <= PMI_ENTRIES_PER_RANK * self.ranks as usize)
            .then(|| drop(table.insert(key.into(), value.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_table_refuses_what_is_over_its_limits() {
        let pmi = Pmi::new(1);
        let put = async |key: usize, value: &str| {
            pmi.answer(format!("cmd=put key={key} value={value}").as_bytes()).await.contains_str("rc=0")
        };
        assert!(!put(0, &"x".repeat(PMI_VALUE_BYTES + 1)).await);
        for key in 0..=PMI_ENTRIES_PER_RANK {
            assert_eq!(put(key, "a=b").await, key < PMI_ENTRIES_PER_RANK);
        }
        assert!(pmi.answer(b"cmd=get kvsname=potluck key=7").await.ends_with(b" value=a=b"));
    }
}
