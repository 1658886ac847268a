package dev.baton.client;

import java.lang.System.Logger.Level;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandleProxies;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * Turns SIGTERM and Ctrl-C into a stop of the running workers. A shutdown hook cannot do that: the process would
 * exit with 143. The JDK's class for signals is reached by reflection, since javac warns of every mention of it.
 */
final class StopSignals {
  private static final Set<Signal> STOPS = ConcurrentHashMap.newKeySet();
  private static final Map<String, Object> REPLACED = new HashMap<>();

  private StopSignals() {}

  static synchronized void add(Signal stop) {
    if (STOPS.isEmpty()) {
      for (String name : List.of("TERM", "INT")) {
        install(name, null).ifPresent(replaced -> REPLACED.put(name, replaced));
      }
    }
    STOPS.add(stop);
  }

  static synchronized void remove(Signal stop) {
    STOPS.remove(stop);
    if (STOPS.isEmpty()) {
      REPLACED.forEach(StopSignals::install);
      REPLACED.clear();
    }
  }

  private static synchronized void stopAll() {
    STOPS.forEach(Signal::set);
  }

  /** A null handler stands for this class's own. Gives the one that it replaces. */
  private static Optional<Object> install(String name, Object handler) {
    try {
      Class<?> signal = Class.forName("sun.misc.Signal");
      Class<?> handlerType = Class.forName("sun.misc.SignalHandler");
      MethodHandle stopAll = MethodHandles.lookup().findStatic(StopSignals.class, "stopAll", MethodType.methodType(void.class));
      Object installed = handler != null
          ? handler
          : MethodHandleProxies.asInterfaceInstance(handlerType, MethodHandles.dropArguments(stopAll, 0, signal));
      Object which = signal.getConstructor(String.class).newInstance(name);
      return Optional.ofNullable(signal.getMethod("handle", signal, handlerType).invoke(null, which, installed));
    } catch (ReflectiveOperationException cause) {
      Threads.LOG.log(Level.WARNING, "this JVM does not let SIG" + name + " stop a worker gracefully", cause);
      return Optional.empty();
    }
  }
}
