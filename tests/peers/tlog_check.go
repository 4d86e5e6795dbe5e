// Checks our checkpoints and proofs with the packages that Go's own checksum database uses.
//
//	tlog_check checkpoint KEY FILE
//	tlog_check proof KEY FILE HASH...
//
// Those packages have no BLAKE3, so the caller gives the hash of each handover's entry, and then
// that of the proved entry, in hex.
package main

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type handover struct {
	Entry, Checkpoint      string
	Inclusion, Consistency []tlog.Hash
}

type rotation struct {
	Seq  int64
	Data struct{ Key string }
}

func main() {
	mode, key, text := os.Args[1], os.Args[2], string(must(os.ReadFile(os.Args[3])))
	if mode == "checkpoint" {
		fmt.Println(open(text, key).N)
		return
	}

	head, signed, _ := strings.Cut(text, "\n\n")
	lines, hashes := strings.Split(head, "\n"), os.Args[4:]
	if lines[0] != "c2sp.org/tlog-proof@v1" {
		log.Fatal("not a proof")
	}
	var extra struct{ Handovers []handover }
	encoded := strings.TrimPrefix(lines[1], "extra ")
	check(json.Unmarshal(must(base64.StdEncoding.DecodeString(encoded)), &extra))

	var earlier []tlog.Tree
	for i, link := range extra.Handovers {
		var entry rotation
		check(json.Unmarshal([]byte(link.Entry), &entry))
		tree := open(link.Checkpoint, key)
		check(tlog.CheckRecord(link.Inclusion, tree.N, tree.Hash, entry.Seq, leaf(hashes[i])))
		earlier, key = append(earlier, tree), entry.Data.Key
	}
	tree := open(signed, key)
	for i, old := range earlier {
		check(tlog.CheckTree(extra.Handovers[i].Consistency, tree.N, tree.Hash, old.N, old.Hash))
	}

	var nodes tlog.RecordProof
	for _, line := range lines[3:] {
		nodes = append(nodes, must(tlog.ParseHash(line)))
	}
	index := must(strconv.ParseInt(strings.TrimPrefix(lines[2], "index "), 10, 64))
	check(tlog.CheckRecord(nodes, tree.N, tree.Hash, index, leaf(hashes[len(earlier)])))
	fmt.Println(index)
}

func open(checkpoint, key string) tlog.Tree {
	verifier := must(note.NewVerifier(key))
	lines := strings.Split(must(note.Open([]byte(checkpoint), note.VerifierList(verifier))).Text, "\n")
	if lines[0] != verifier.Name() {
		log.Fatal("another origin")
	}
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func leaf(hash string) tlog.Hash {
	return tlog.RecordHash(must(hex.DecodeString(hash)))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
