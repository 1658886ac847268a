package baton

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"os"
	"path/filepath"
	"strings"

	"example.com/baton.git/clients/go/batonv1"
)

// File is a value in a payload, a result, a checkpoint or a saved result. It is uploaded when it is
// sent, and downloaded when it is read.
type File struct {
	// Name was chosen by the file's sender, so never use it as a path.
	Name      string
	MediaType string

	size   uint64
	digest string
	// A pointer, so that the copies in a map can be told where they came from.
	source *fileSource
}

type fileSource struct {
	// Set for a local file. It opens the bytes from their start, once for each try.
	open func() (io.ReadCloser, error)
	origin
}

// origin is the client that may read a received file, and the handoff that refers to it.
type origin struct {
	client    *Client
	handoffID string
}

type fileReference struct {
	Digest    string `json:"baton_file"`
	Size      uint64 `json:"size"`
	Name      string `json:"name"`
	MediaType string `json:"media_type"`
}

var errNoFile = errors.New("a file must come from FileFromPath, FileFromBytes or Baton")

// FileFromBytes makes a file of bytes, which must not change afterwards.
func FileFromBytes(name string, data []byte) File {
	digest := sha256.Sum256(data)
	return localFile(name, int64(len(data)), digest[:], func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
}

// FileFromPath reads a file now for its digest, and again when it is sent.
func FileFromPath(path string) (File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return File{}, err
	}
	source, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer source.Close()
	digest := sha256.New()
	size, err := io.Copy(digest, source)
	if err != nil {
		return File{}, err
	}
	return localFile(filepath.Base(path), size, digest.Sum(nil), func() (io.ReadCloser, error) { return os.Open(path) }), nil
}

func localFile(name string, size int64, digest []byte, open func() (io.ReadCloser, error)) File {
	mediaType, _, _ := strings.Cut(mime.TypeByExtension(filepath.Ext(name)), ";")
	return File{name, cmp.Or(mediaType, "application/octet-stream"), uint64(size), hex.EncodeToString(digest), &fileSource{open: open}}
}

// Size is in bytes.
func (f File) Size() int64 { return int64(f.size) }

// SHA256 is the digest of its bytes, in lower-case hex.
func (f File) SHA256() string { return f.digest }

// CopyTo streams its bytes. A download that breaks is resumed, and fails unless it has the digest.
func (f File) CopyTo(ctx context.Context, target io.Writer) error {
	switch {
	case f.source != nil && f.source.client != nil:
		return f.source.download(ctx, f.digest, target)
	case f.source == nil || f.source.open == nil:
		return errNoFile
	}
	source, err := f.source.open()
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.Copy(target, source)
	return err
}

// Bytes reads all of it into memory.
func (f File) Bytes(ctx context.Context) ([]byte, error) {
	var all bytes.Buffer
	if err := f.CopyTo(ctx, &all); err != nil {
		return nil, err
	}
	return all.Bytes(), nil
}

// MarshalJSON writes what Baton refers to it by.
func (f File) MarshalJSON() ([]byte, error) {
	if f.source == nil {
		return nil, errNoFile
	}
	return json.Marshal(fileReference{f.digest, f.size, f.Name, f.MediaType})
}

// UnmarshalJSON reads what Baton refers to it by.
func (f *File) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var reference fileReference
	if json.Unmarshal(data, &reference) != nil || reference.Digest == "" {
		return errors.New("expected a file")
	}
	*f = File{reference.Name, reference.MediaType, reference.Size, reference.Digest, &fileSource{}}
	return nil
}

func (f File) stored() *batonv1.File {
	return &batonv1.File{Name: f.Name, MediaType: f.MediaType, Size: f.size, Sha256: f.digest}
}
