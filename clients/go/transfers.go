package baton

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"example.com/baton.git/clients/go/batonv1"
)

const pieceBytes = 256 << 10

func (o origin) download(ctx context.Context, expected string, target io.Writer) error {
	var unwritten error
	digest, request := sha256.New(), &batonv1.DownloadFileRequest{Sha256: expected, HandoffId: o.handoffID}
	err := resume(ctx, o.client, batonv1.NewFileServiceClient(o.client).DownloadFile, request, func(piece *batonv1.DownloadFileResponse) bool {
		request.Offset += uint64(len(piece.Data))
		_, unwritten = io.MultiWriter(digest, target).Write(piece.Data)
		return unwritten == nil
	})
	if err := cmp.Or(err, unwritten); err != nil {
		return err
	}
	if hex.EncodeToString(digest.Sum(nil)) != expected {
		return fmt.Errorf("the bytes that came for the file %s have another digest", expected)
	}
	return nil
}

func (c *Client) uploadAll(ctx context.Context, files []File) error {
	for _, file := range files {
		switch {
		case file.source == nil:
			return errNoFile
		case !utf8.ValidString(file.Name + file.MediaType):
			return invalid(fmt.Sprintf("the file %q needs a name and a media type in UTF-8", file.Name))
		case file.source.open != nil:
			if err := c.upload(ctx, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Client) upload(ctx context.Context, file File) error {
	// A file whose last byte can be read is there already. Whatever else is wrong, the upload reports.
	probe := &batonv1.DownloadFileRequest{Sha256: file.digest, Offset: max(file.size, 1) - 1}
	err := resume(ctx, c, batonv1.NewFileServiceClient(c).DownloadFile, probe, func(*batonv1.DownloadFileResponse) bool { return false })
	if err == nil || reasonOf(err) == reasonUnavailable {
		return err
	}
	for retries := c.retries(); ; {
		failed, unread := c.tryUpload(ctx, file)
		if failed == nil {
			return unread
		}
		if err := retries.after(ctx, failed, false); err != nil {
			return err
		}
	}
}

func (c *Client) tryUpload(ctx context.Context, file File) (failed, unread error) {
	source, unread := file.source.open()
	if unread != nil {
		return nil, unread
	}
	defer source.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, failed := batonv1.NewFileServiceClient(c).UploadFile(ctx)
	if failed != nil {
		return failed, nil
	}
	// Why a send failed shows only in the reply.
	for message := (&batonv1.UploadFileRequest{File: file.stored()}); stream.Send(message) == nil; {
		piece := make([]byte, min(pieceBytes, file.size+1))
		count, err := io.ReadFull(source, piece)
		if err == io.EOF {
			break
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, err
		}
		message = &batonv1.UploadFileRequest{Data: piece[:count]}
	}
	_, failed = stream.CloseAndRecv()
	return failed, nil
}
