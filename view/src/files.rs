//! Answers the kernel. A view never changes, so the kernel may remember all of it, and a warm task asks nothing.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry, ReplyOpen, ReplyStatx, Request,
    StatxAttr, StatxMask,
};
use potluck_proto::CARRIED_MODE;
use potluck_proto::message::view::{Entry, EntryKind};
use potluck_proto::place::join;

use crate::mount::{Experience, Owner};
use crate::tree::{self, Inode};
use crate::upstream::Fault;
use crate::view::View;

const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);
const BLOCK: u32 = 4096;
/// In an answer to a lookup, it says that the name is missing, and lets the kernel remember that.
const NO_INODE: Inode = 0;

pub struct Files {
    pub view: Arc<View>,
    pub experience: Arc<Experience>,
    pub owner: Owner,
}

fn file_type(entry: &Entry) -> FileType {
    match entry.kind {
        EntryKind::File { .. } => FileType::RegularFile,
        EntryKind::Folder => FileType::Directory,
        EntryKind::Link(_) => FileType::Symlink,
    }
}

fn system_time(date: i64) -> SystemTime {
    let distance = Duration::from_nanos(date.unsigned_abs());
    if date < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance }
}

impl Files {
    fn attributes(&self, inode: Inode, entry: &Entry) -> FileAttr {
        // The task owns every file, and so needs the access that the submitter may have had through a group.
        let (size, access) = match &entry.kind {
            EntryKind::File { size, .. } => (*size, 0o400),
            EntryKind::Folder => (BLOCK.into(), 0o500),
            EntryKind::Link(target) => (target.len() as u64, 0o777),
        };
        let modified = system_time(self.view.local_time(entry.times.modified));
        FileAttr {
            ino: INodeNo(inode),
            size,
            blocks: size.div_ceil(512),
            atime: modified,
            mtime: modified,
            ctime: system_time(entry.times.changed),
            crtime: system_time(entry.times.created.unwrap_or_default()),
            kind: file_type(entry),
            perm: (entry.mode & CARRIED_MODE | access) as u16,
            nlink: 1,
            uid: self.owner.user,
            gid: self.owner.group,
            rdev: 0,
            blksize: BLOCK,
            flags: 0,
        }
    }

    fn failed(&self, fault: Fault) -> Errno {
        self.experience.note_fault(fault);
        Errno::EIO
    }
}

impl Filesystem for Files {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let wanted = InitFlags::FUSE_CACHE_SYMLINKS | InitFlags::FUSE_PARALLEL_DIROPS;
        let _ = config.add_capabilities(wanted & config.capabilities());
        Ok(())
    }

    fn lookup(&self, _: &Request, INodeNo(folder): INodeNo, name: &OsStr, reply: ReplyEntry) {
        if let Err(fault) = self.view.list(folder, &self.experience.patience()) {
            return reply.error(self.failed(fault));
        }
        let (tree, name) = (self.view.tree(), name.as_bytes());
        let attributes = match tree.child(folder, name) {
            Some(inode) => self.attributes(inode, &tree.node(inode).entry),
            None => {
                // Programs try many names among their own files, and nearly none of those is withheld.
                if tree.get(folder).is_some_and(|node| !node.entry.is_software || name.starts_with(b".")) {
                    self.experience.note_missing(join(&tree.path(folder), name));
                }
                self.attributes(NO_INODE, &tree::folder("", 0))
            }
        };
        reply.entry(&FOR_EVER, &attributes, Generation(0));
    }

    fn getattr(&self, _: &Request, INodeNo(inode): INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.view.tree().get(inode) {
            Some(node) => reply.attr(&FOR_EVER, &self.attributes(inode, &node.entry)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn statx(
        &self,
        _: &Request,
        INodeNo(inode): INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: StatxMask,
        reply: ReplyStatx,
    ) {
        match self.view.tree().get(inode) {
            Some(node) => {
                let mut attributes = StatxAttr::from(self.attributes(inode, &node.entry));
                attributes.btime = node.entry.times.created.map(system_time);
                reply.statx(&FOR_EVER, &attributes);
            }
            None => reply.error(Errno::ENOENT),
        }
    }

    fn readlink(&self, _: &Request, INodeNo(inode): INodeNo, reply: ReplyData) {
        match self.view.tree().get(inode).map(|node| &node.entry.kind) {
            Some(EntryKind::Link(target)) => reply.data(target),
            _ => reply.error(Errno::EINVAL),
        }
    }

    /// After this answer the kernel opens files by itself, and keeps their pages.
    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self,
        _: &Request,
        INodeNo(file): INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.view.read(file, offset, size as usize, &self.experience.patience()) {
            Ok(bytes) => reply.data(&bytes),
            Err(fault) => reply.error(self.failed(fault)),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        INodeNo(folder): INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        if let Err(fault) = self.view.list(folder, &self.experience.patience()) {
            return reply.error(self.failed(fault));
        }
        let tree = self.view.tree();
        let Some(node) = tree.get(folder) else { return reply.error(Errno::ENOENT) };
        let children = node.children.clone().unwrap_or_default();
        for place in offset..2 + (children.end - children.start) {
            let (inode, name) = match place {
                0 => (folder, &b"."[..]),
                1 => (node.parent, &b".."[..]),
                _ => (children.start + place - 2, &tree.node(children.start + place - 2).entry.name[..]),
            };
            if reply.add(
                INodeNo(inode),
                place + 1,
                file_type(&tree.node(inode).entry),
                OsStr::from_bytes(name),
            ) {
                break;
            }
        }
        reply.ok();
    }
}
