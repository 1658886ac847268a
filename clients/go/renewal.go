package baton

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	lookInterval = 200 * time.Millisecond
	// A client that is made between the writes of a certificate and of its key waits for the second.
	timeForRenewal = time.Second
	renewalPause   = 50 * time.Millisecond
)

// renewed is made from files, and made anew when they change. An empty path has an empty text.
type renewed[T any] struct {
	paths []string
	build func(texts []string) (T, error)

	mutex    sync.Mutex
	value    T
	texts    []string
	lookedAt time.Time
}

func newRenewed[T any](paths []string, build func(texts []string) (T, error)) (*renewed[T], error) {
	r := &renewed[T]{paths: paths, build: build}
	for end := time.Now().Add(timeForRenewal); ; time.Sleep(renewalPause) {
		err := r.load()
		if err == nil || r.lookedAt.After(end) || slices.ContainsFunc(paths, cannotBeReread) {
			return r, err
		}
	}
}

func (r *renewed[T]) get(maxAge time.Duration) T {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if time.Since(r.lookedAt) >= maxAge && !slices.ContainsFunc(r.paths, cannotBeReread) {
		// Files that are half written, or do not yet match each other, leave the value as it is.
		_ = r.load()
	}
	return r.value
}

func (r *renewed[T]) load() error {
	r.lookedAt = time.Now()
	texts := make([]string, len(r.paths))
	for index, path := range r.paths {
		if path == "" {
			continue
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		texts[index] = trimmed(string(data))
	}
	if slices.Equal(texts, r.texts) {
		return nil
	}
	value, err := r.build(texts)
	if err == nil {
		r.value, r.texts = value, texts
	}
	return err
}

// A second read of a pipe would block.
func cannotBeReread(path string) bool {
	if path == "" {
		return false
	}
	info, err := os.Stat(path)
	return err != nil || !info.Mode().IsRegular()
}

func trimmed(text string) string { return strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")) }
