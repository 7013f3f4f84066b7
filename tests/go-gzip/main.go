// Compresses standard input with the gzip of the Go release that builds it, at the level that its argument names.
package main

import (
	"bufio"
	"compress/gzip"
	"io"
	"log"
	"os"
	"strconv"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go-gzip LEVEL")
	}
	level, err := strconv.Atoi(os.Args[1])
	check(err)
	output := bufio.NewWriter(os.Stdout)
	compressor, err := gzip.NewWriterLevel(output, level)
	check(err)
	_, err = io.Copy(compressor, os.Stdin)
	check(err)
	check(compressor.Close())
	check(output.Flush())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
