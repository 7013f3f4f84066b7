# The injector alone. `make image` puts it, and an empty folder for its data, into the build context.
FROM scratch
COPY ociseed-injector /ociseed-injector
# The folder is writable for any UID, so that `docker run --user` works too.
ADD seed.tar /
USER 65532:65532
EXPOSE 5000
ENTRYPOINT ["/ociseed-injector"]
CMD ["serve"]
