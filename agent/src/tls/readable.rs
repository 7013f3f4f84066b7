//! Keeps a bad disk from killing a replica.
//!
//! A reply's body is a mapped file. Where the disk cannot give a page of that, or the file has been cut short, the kernel fails a
//! plain write. But TLS reads the page itself, and a process that does so gets SIGBUS. So the kernel reads a byte of each page first.

use std::io::{self, IoSlice, PipeReader, PipeWriter, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// No machine has smaller ones.
const PAGE_BYTES: usize = 4096;

/// A pipe, through which the kernel copies those bytes. It is for one thread.
pub struct PageTester {
    reader: PipeReader,
    writer: PipeWriter,
}

impl PageTester {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer })
    }

    /// Fails unless the first `limit` bytes of `slices` can be read.
    fn test(&self, slices: &[IoSlice], limit: usize) -> io::Result<()> {
        let mut samples = Vec::new();
        let mut left = limit;
        for slice in slices {
            let part = &slice[..slice.len().min(left)];
            left -= part.len();
            for page in part.chunks(PAGE_BYTES) {
                samples.push(IoSlice::new(&page[..1]));
            }
            // The part need not begin where a page does.
            if let Some(last_byte) = part.rchunks(1).next() {
                samples.push(IoSlice::new(last_byte));
            }
        }
        let copied = (&self.writer).write_vectored(&samples)?;
        (&self.reader).read_exact(&mut vec![0; copied])?;
        if copied < samples.len() {
            return Err(io::Error::other("a blob's file cannot be read"));
        }
        Ok(())
    }
}

/// A stream whose writes fail where the bytes cannot be read.
pub struct OnlyReadable<'a, S> {
    pub stream: S,
    pub tester: &'a PageTester,
    /// The most that `stream` takes in one write.
    pub write_limit: usize,
}

impl<S: AsyncRead + Unpin> AsyncRead for OnlyReadable<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for OnlyReadable<'_, S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.tester.test(slices, self.write_limit)?;
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    /// Otherwise hyper would copy the body.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
