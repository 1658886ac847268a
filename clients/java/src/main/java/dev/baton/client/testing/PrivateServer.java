package dev.baton.client.testing;

import dev.baton.client.BatonClient;
import dev.baton.v1.AdminServiceGrpc;
import dev.baton.v1.Agent;
import dev.baton.v1.CreateAgentRequest;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** A real server for tests, on free ports and in a temporary folder. It runs {@code BATON_BIN}, or else {@code baton}. */
public final class PrivateServer implements AutoCloseable {
  private static final Pattern SERVING = Pattern.compile("serving address=(\\S+)");

  private final Path folder;
  private final Process process;
  private final Thread atExit = new Thread(this::stop);
  private final CompletableFuture<String> address = new CompletableFuture<>();
  private final Map<String, String> tokens = new HashMap<>();
  private final List<BatonClient> clients = new CopyOnWriteArrayList<>();

  private PrivateServer(Path folder, Process process) {
    this.folder = folder;
    this.process = process;
  }

  /** Returns once it serves. The flags go to {@code baton serve}. */
  public static PrivateServer start(String... flags) throws IOException {
    Path folder = Files.createTempDirectory("baton-");
    String program = System.getenv().getOrDefault("BATON_BIN", "");
    ProcessBuilder command = new ProcessBuilder(program.isEmpty() ? "baton" : program, "serve").redirectErrorStream(true);
    command.command().addAll(List.of("--data", folder.toString(), "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"));
    command.command().addAll(List.of(flags));
    // A developer's own settings could point it at a real database.
    command.environment().keySet().removeIf(name -> name.startsWith("BATON_"));
    PrivateServer server;
    try {
      server = new PrivateServer(folder, command.start());
    } catch (IOException cause) {
      Files.delete(folder);
      throw new IOException("cannot run the server: put baton on the PATH, or set BATON_BIN", cause);
    }
    Runtime.getRuntime().addShutdownHook(server.atExit);
    Thread reader = new Thread(server::readLog, "baton-server-log");
    reader.setDaemon(true);
    reader.start();
    try {
      server.address.orTimeout(60, TimeUnit.SECONDS).join();
      return server;
    } catch (CompletionException failed) {
      server.close();
      throw new IOException("the server did not start: " + failed.getCause(), failed.getCause());
    }
  }

  /** Its host and port. */
  public String address() {
    return address.join();
  }

  /** The token of an agent, which is registered at its first mention. */
  public synchronized String token(String agent) {
    return tokens.computeIfAbsent(agent, name -> {
      CreateAgentRequest request = CreateAgentRequest.newBuilder().setAgent(Agent.newBuilder().setName(name)).build();
      return admin().call(AdminServiceGrpc.getCreateAgentMethod(), request).getSecret();
    });
  }

  /** A client that calls as an agent. It is closed with the server. */
  public BatonClient client(String agent) {
    return connect(BatonClient.builder(Map.of()).token(token(agent)));
  }

  /** A client that calls as the administrator, who decides approvals. */
  public BatonClient admin() {
    return connect(BatonClient.builder(Map.of()).tokenFile(folder.resolve("admin.token")));
  }

  /** Stops it, and deletes its data. */
  @Override
  public void close() {
    if (Runtime.getRuntime().removeShutdownHook(atExit)) {
      stop();
    }
  }

  private BatonClient connect(BatonClient.Builder settings) {
    BatonClient client = settings.address(address()).build();
    clients.add(client);
    return client;
  }

  private void stop() {
    clients.forEach(BatonClient::close);
    process.destroyForcibly().onExit().join();
    try (Stream<Path> paths = Files.walk(folder)) {
      for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
        Files.delete(path);
      }
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  /** It reads to the end, since a full pipe would block the server. */
  private void readLog() {
    StringBuilder early = new StringBuilder();
    try (BufferedReader log = process.inputReader(StandardCharsets.UTF_8)) {
      for (String line; (line = log.readLine()) != null; ) {
        Matcher serving = SERVING.matcher(line);
        if (serving.find()) {
          address.complete(serving.group(1));
        } else if (!address.isDone()) {
          early.append(line).append('\n');
        }
      }
      address.completeExceptionally(new IOException(early.toString()));
    } catch (IOException cause) {
      address.completeExceptionally(cause);
    }
  }
}
