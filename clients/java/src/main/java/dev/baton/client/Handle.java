package dev.baton.client;

import dev.baton.v1.CancelHandoffRequest;
import dev.baton.v1.GetStatusRequest;
import dev.baton.v1.Handoff;
import dev.baton.v1.HandoffEvent;
import dev.baton.v1.HandoffServiceGrpc;
import dev.baton.v1.HandoffState;
import dev.baton.v1.Part;
import dev.baton.v1.ProvideInputRequest;
import dev.baton.v1.ResultPacket;
import java.lang.reflect.Type;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;

/** A sender's handle on one handoff, whose output is a {@code T}. Dropping it cancels nothing. */
public final class Handle<T> {
  /** A piece of streamed text. One that starts anew makes the text before it void. */
  public record TextPiece(String text, boolean startsAnew) {}

  private final Connection connection;
  private final Type output;
  private final AtomicReference<Handoff> known = new AtomicReference<>();
  private final AtomicInteger questionSeen = new AtomicInteger();
  private volatile String id;

  Handle(Connection connection, String id, Type output) {
    this.connection = connection;
    this.id = id;
    this.output = output;
  }

  Handle<T> knowing(Handoff status) {
    known.set(status);
    return this;
  }

  /** The handoff's id. After a wait, that of its newest redrive. */
  public String id() {
    return id;
  }

  /** The handoff as it stands. */
  public Handoff status() {
    return connection.status(id);
  }

  /** Waits until it has ended or has a question. Without a whole result, it throws a {@link HandoffException}. */
  public T result() {
    ResultPacket result = outcome();
    String json = result.hasOutputText() ? Json.write(result.getOutputText()).json() : result.getOutputJson();
    return Json.read(json, output, new Origin(connection, id));
  }

  /** Waits as {@link #result} does. Gives the files of the result's artifacts and output. */
  public List<BatonFile> files() {
    ResultPacket result = outcome();
    return FileJson.filesIn(Protos.partsOf(result.getArtifactsList(), result.getOutputJson()), new Origin(connection, id));
  }

  /** Its events, up to the one that ends it, without gap or repeat. Close the stream if you leave it early. */
  public Stream<HandoffEvent> events() {
    return eventsAfter(0);
  }

  /** The same, after a sequence number. */
  public Stream<HandoffEvent> eventsAfter(int sequence) {
    return connection.events(id, sequence);
  }

  /** The text that its holders stream, until it has ended or has an open question. */
  public Stream<TextPiece> text() {
    return events()
        .takeWhile(event -> !isOpenQuestion(event))
        .map(event -> new TextPiece(event.getContent().getText(), event.getContent().getStartsText()))
        .filter(piece -> !piece.text().isEmpty());
  }

  /** Answers the question that {@link #result} threw last, or else the open one. */
  public void answer(String text) {
    provide(ProvideInputRequest.newBuilder().addParts(Part.newBuilder().setText(text)));
  }

  /** Takes the draft as the result, in place of answering. */
  public void acceptDraft() {
    provide(ProvideInputRequest.newBuilder().setAcceptDraft(true));
  }

  /** Calls it off, with its descendants. */
  public void cancel(String note) {
    CancelHandoffRequest request = CancelHandoffRequest.newBuilder().setHandoffId(id).setNote(note).build();
    connection.call(HandoffServiceGrpc.getCancelHandoffMethod(), request);
  }

  /** The reader may be the one who has to answer. */
  private boolean isOpenQuestion(HandoffEvent event) {
    return event.getState() == HandoffState.HANDOFF_STATE_NEEDS_INPUT && status().getLastSequence() == event.getSequence();
  }

  private void provide(ProvideInputRequest.Builder request) {
    int seen = questionSeen.getAndSet(0);
    // With no open question, any number gets the error that says so.
    request.setHandoffId(id).setQuestionNumber(seen > 0 ? seen : Math.max(1, status().getOpenQuestion()));
    connection.call(HandoffServiceGrpc.getProvideInputMethod(), request.build());
  }

  private ResultPacket outcome() {
    Handoff status = known.getAndSet(null);
    while (status == null || !Protos.isReady(status)) {
      GetStatusRequest request = GetStatusRequest.newBuilder().setHandoffId(id).build();
      status = connection.callAndWait(HandoffServiceGrpc.getGetStatusMethod(), request).getHandoff();
    }
    id = status.getId();
    questionSeen.set(status.getOpenQuestion());
    if (status.getIsErased() && status.getState() == HandoffState.HANDOFF_STATE_COMPLETED) {
      throw new OutputException("ERASED", "the result of handoff " + id + " was erased");
    }
    return switch (status.getState()) {
      case HANDOFF_STATE_COMPLETED -> status.getResult();
      case HANDOFF_STATE_NEEDS_INPUT -> throw new NeedsInputException(status);
      case HANDOFF_STATE_PARTIAL -> throw new PartialException(status);
      case HANDOFF_STATE_CANCELED -> throw new CanceledException(status);
      default -> throw new FailedException(status);
    };
  }
}
